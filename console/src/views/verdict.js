// What became of a card: the decision that was made on it, or what happened in its place.

/** @import {Call} from '../data/activity.js' */
/** @import {Pause} from '../data/pauses.js' */
/** @import {Interrupt} from '../data/types.js' */
import { html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { DECIDED } from './calls.js';

/** @param {{pause: Pause, interrupt: Interrupt}} props */
export function Verdict({ pause, interrupt }) {
  if (pause.isOvertaken) {
    const text = `${fateOfOwnDecision(pause, interrupt)} ${fateOfCall(pause, interrupt)}`.trim();
    return pause.isTouched
      ? html`<span class="verdict bad" role="alert">${icon('alert')}<span>${text}</span></span>`
      : html`<span class="verdict muted">${text}</span>`;
  }
  const type = pause.chosen[interrupt.id]?.type;
  if (!type) return null;
  if (pause.delivery === 'sending') return html`<span class="verdict muted">${icon('spinner')}Sending…</span>`;
  return html`<span class="verdict ${type === 'reject' ? 'bad' : 'good'}">
    ${icon(type === 'reject' ? 'close' : 'check')}${type === 'edit' && interrupt.changes ? 'Approved in part' : DECIDED[type]}
  </span>`;
}

/**
 * @param {Pause} pause
 * @param {Interrupt} interrupt
 */
function fateOfOwnDecision({ delivery, chosen }, { id }) {
  if (delivery === 'unanswered') return 'Your decision was not confirmed.';
  return delivery === 'refused' || chosen[id] ? 'Your decision was not applied.' : '';
}

/**
 * @param {Pause} pause
 * @param {Interrupt} interrupt
 */
function fateOfCall(pause, { tool_call_id: id, kind }) {
  const call = pause.sequel?.calls.get(id);
  if (call?.isWaiting) return 'It was asked again, on a new card.';
  if (call?.outcome.expired) return 'Nobody answered in time, so it was rejected.';
  if (!call?.outcome.decision) {
    if (call?.result) return 'The run was stopped before anyone decided.';
    return pause.isSequelRead ? 'It no longer waits.' : 'It no longer waits. Finding out why…';
  }
  const { decision, decided_by: user } = call.outcome;
  const where = pause.delivery === 'unanswered' ? '' : ' elsewhere';
  const written = pause.sequel?.writeOutcome?.type;
  const writing = written && (written === 'changes_written' ? ', and it was written' : ', but it could not be written');
  const effect = kind === 'approval' && pause.isTouched ? effectOf(call, pause.isSequelRead) : '';
  return `${DECIDED[decision]}${where}${user ? ` by ${user}` : ''}${writing ?? effect}.`;
}

/**
 * @param {Call} call
 * @param {boolean} isLastNews Whether the call's end will not be heard of.
 */
function effectOf({ outcome, result }, isLastNews) {
  if (!outcome.started) return result ? ', and it did not run' : '';
  if (!result) return isLastNews ? ', and it was started' : ', and it is running';
  return outcome.error ? ', and it ran but did not succeed' : ', and it ran';
}
