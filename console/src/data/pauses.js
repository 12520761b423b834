// The pauses that this tab knows of, and what the person has done about each. The inbox and the conversation share them.
// A pause that ends while the person is working on it is kept, also across a reload, until it is dismissed.

/** @import {Decision, DecisionKind, Interrupt, PausedExecution, Scope} from './types.js' */
import { Activity } from './activity.js';
import { explain, hasCode, isFinal, post } from './api.js';
import { changed } from './changes.js';
import { Offer } from './offer.js';
import { decidableOf } from './reviews.js';
import { loadAll, save } from './saved.js';
import { follow } from './stream.js';

const SAVED = 'pause:';

/**
 * What a card's fields hold. Without a `mode`, they are closed. Without `paths`, all of the changed files are chosen.
 * @typedef {{mode?: Decision['type'], message: string, changes: Record<string, string>, paths?: string[],
 *   scope?: Scope}} Form
 */

/**
 * No decision carries over from one pause of an execution to the next.
 * @param {PausedExecution} execution
 */
const nameOf = ({ id, checkpoint_id }) => `${id}:${checkpoint_id}`;

/**
 * A question's field, or a server's form, is open from the start.
 * @param {Interrupt} interrupt
 * @returns {DecisionKind | undefined}
 */
export const firstModeOf = ({ kind, form }) => (kind === 'question' || form ? 'respond' : undefined);

export class Pause {
  /** @type {Record<string, Form>} By interrupt. */
  forms = {};
  /** @type {Record<string, Decision | undefined>} By interrupt. The server takes them together, with the last one. */
  chosen = {};
  /** @type {'unsent' | 'sending' | 'accepted' | 'refused' | 'unanswered'} */
  delivery = 'unsent';
  error = '';
  /** Whether the person has begun to decide. */
  isTouched = false;
  hasEnded = false;
  isDismissed = false;
  /** @type {Activity | undefined} What has happened since the pause, once `readSequel` has begun. */
  sequel;
  /** Whether `sequel` has all that it is going to have. */
  isSequelRead = false;
  /** @type {Set<string>} The calls that an earlier pause showed with another preview. */
  changedCalls = new Set();
  /** By `performance.now()`. */
  seenAt = 0;
  #reading = new AbortController();

  /** @param {PausedExecution} execution */
  constructor(execution) {
    this.execution = execution;
    this.name = nameOf(execution);
    this.offer = new Offer(execution.id);
  }

  /** Whether this tab's decisions are on their way, or have been accepted. */
  get #isSubmitted() {
    return this.delivery === 'sending' || this.delivery === 'accepted';
  }

  /** Whether a decision can still be made or changed. */
  get isOpen() {
    return !this.hasEnded && !this.#isSubmitted;
  }

  /** Whether it ended, and not by this tab's decision as far as this tab knows. */
  get isOvertaken() {
    return this.hasEnded && !this.#isSubmitted;
  }

  /** Whether it must stay on the screen. */
  get isKept() {
    return !this.hasEnded || (this.isTouched && this.delivery !== 'accepted' && !this.isDismissed);
  }

  /** The interrupts that are for this user. */
  get decidable() {
    return decidableOf(this.execution);
  }

  get undecided() {
    return this.decidable.filter(({ id }) => !this.chosen[id]);
  }

  /**
   * Another user's thread may have the same id as one of this user's.
   * @param {string} thread
   */
  isInOwnThread(thread) {
    return !this.execution.asked_by && this.execution.thread_id === thread;
  }

  /**
   * @param {Interrupt} interrupt
   * @returns {Form}
   */
  formOf(interrupt) {
    return this.forms[interrupt.id] ?? { mode: firstModeOf(interrupt), message: '', changes: {} };
  }

  /**
   * @param {Interrupt} interrupt
   * @param {Partial<Form>} fields
   */
  fill(interrupt, fields) {
    this.forms = { ...this.forms, [interrupt.id]: { ...this.formOf(interrupt), ...fields } };
    this.error = '';
    this.isTouched = true;
    this.#save();
  }

  /**
   * Notes the decisions, and sends them if no card is left.
   * @param {Record<string, Decision | undefined>} decisions Undefined takes one back.
   */
  async choose(decisions) {
    if (!this.isOpen) return;
    const before = this.chosen;
    this.chosen = { ...before, ...decisions };
    this.error = '';
    this.isTouched = true;
    if (this.undecided.length > 0) return this.#save();

    const mayHaveArrived = this.delivery === 'unanswered';
    this.delivery = 'sending';
    this.#save();
    try {
      await post(`executions/${this.execution.id}/resume`, { decisions: this.chosen });
      this.delivery = 'accepted';
    } catch (error) {
      this.delivery = isFinal(error) && !mayHaveArrived ? 'refused' : 'unanswered';
      this.chosen = before;
      this.error = explain(error);
      if (hasCode(error, 'not_interrupted')) this.hasEnded = true;
    }
    this.#save();
  }

  dismiss() {
    this.isDismissed = true;
    this.#reading.abort();
    this.#save();
  }

  /** Reads from the execution's events how the pause was ended, unless that has begun. */
  async readSequel() {
    if (this.sequel) return;
    const sequel = new Activity();
    this.sequel = sequel;
    const { id, interrupts } = this.execution;
    const reading = this.#reading;
    let isPastThePause = false;
    await follow(
      id,
      (event) => {
        if (reading.signal.aborted) return;
        if (!isPastThePause) {
          isPastThePause = event.type === 'execution_interrupted' && event.interrupts[0]?.id === interrupts[0].id;
          return;
        }
        sequel.apply(event);
        changed();
        const isWriteOutcome = event.type === 'changes_written' || event.type === 'changes_not_written';
        // A stream takes one of the browser's few connections, so only a notice waits for the calls to end.
        const isEnough = this.isTouched
          ? interrupts.every((interrupt) => sequel.calls.get(interrupt.tool_call_id)?.result)
          : event.type === 'execution_resumed';
        if (isEnough || isWriteOutcome || event.type === 'execution_interrupted') reading.abort();
      },
      reading.signal,
    );
    this.isSequelRead = true;
    changed();
  }

  #save() {
    const { execution, forms, chosen } = this;
    // After a reload, nobody waits for the answer to what is being sent.
    const delivery = this.delivery === 'sending' ? 'unanswered' : this.delivery;
    const isNeeded = delivery !== 'accepted' && !this.isDismissed;
    save(SAVED + this.name, isNeeded ? { execution, forms, chosen, delivery } : undefined);
    changed();
  }
}

class Pauses {
  /** @type {Map<string, Pause>} */
  #byName = new Map();
  /** @type {Set<string>} The names of those that were let go, so that a slow answer cannot bring one back. */
  #forgotten = new Set();
  /** @type {Map<string, string>} What was last shown for each call that had a preview. */
  #previews = new Map();

  /** Those that wait, and those that have a notice for the person, oldest first. */
  get kept() {
    const kept = [...this.#byName.values()].filter((pause) => pause.isKept);
    return kept.sort((a, b) => Date.parse(a.execution.updated_at) - Date.parse(b.execution.updated_at));
  }

  /** Whether one of them has a notice. */
  get hasNotice() {
    return this.kept.some((pause) => pause.isOvertaken);
  }

  /** Takes up what was saved before a reload. */
  restore() {
    for (const saved of /** @type {Pick<Pause, 'execution'>[]} */ (loadAll(SAVED))) {
      const pause = Object.assign(new Pause(saved.execution), saved, { isTouched: true });
      // A send that was cut off by the reload left every card decided, with nothing to press.
      if (pause.undecided.length === 0) pause.chosen = {};
      this.#byName.set(pause.name, pause);
    }
  }

  /**
   * Adds the pauses that are new in a list from the server, and ends those that it lacks.
   * @param {PausedExecution[]} waiting
   * @param {number} askedAt When the list was asked for. It says nothing of a pause that was first seen later.
   * @param {string} [thread] The only thread that the list covers.
   */
  reconcile(waiting, askedAt, thread) {
    for (const execution of waiting) this.#add(execution);
    const listed = new Set(waiting.map(nameOf));
    for (const [name, pause] of this.#byName) {
      const isCovered = pause.seenAt < askedAt && (!thread || pause.isInOwnThread(thread));
      if (isCovered && !listed.has(name)) pause.hasEnded = true;
      if (pause.isKept) continue;
      this.#byName.delete(name);
      this.#forgotten.add(name);
    }
  }

  /** @param {PausedExecution} execution */
  #add(execution) {
    const name = nameOf(execution);
    if (this.#byName.has(name) || this.#forgotten.has(name)) return;
    const pause = new Pause(execution);
    pause.seenAt = performance.now();
    for (const { tool_call_id: call, preview } of execution.interrupts) {
      const key = `${execution.id}:${call}`;
      if (this.#previews.has(key) && this.#previews.get(key) !== preview) pause.changedCalls.add(call);
      if (preview) this.#previews.set(key, preview);
    }
    this.#byName.set(pause.name, pause);
  }
}

export const pauses = new Pauses();
