// A thread's checkpoints, newest first: what each did to the files, and going on from one.

/** @import {Conversation} from '../data/conversation.js' */
/** @import {Changes} from '../data/checkpoints.js' */
/** @import {Checkpoint, Message} from '../data/types.js' */
/** @import {IconName} from '../ui/icons.js' */
import { list, post, threadPath } from '../data/api.js';
import { MAX_FILES, fork, readChanges } from '../data/checkpoints.js';
import { firstWords, textOf } from '../data/words.js';
import { when } from '../ui/format.js';
import { Component, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Action, Empty, Load } from '../ui/parts.js';
import { go, link } from '../ui/route.js';
import { Diff, DiffSize, reveal } from '../ui/text.js';
import { describe, endingOf, iconOf } from './calls.js';

const BATCH = 100;
const MAX_NAMED_IGNORED = 10;
/** The kinds of checkpoint whose step cannot have changed a file anywhere. */
const WITHOUT_WRITES = ['empty', 'reply', 'pause', 'decision'];

/** @type {Record<string, [IconName, string] | undefined>} */
const KINDS = {
  empty: ['circle', 'The empty thread'],
  input: ['message', 'You'],
  reply: ['agent', 'Agent'],
  result: ['tool', 'A call ended'],
  pause: ['clock', 'Paused for a decision'],
  decision: ['check', 'Decided'],
  end: ['stop', 'The run ended'],
  upload: ['attach', 'Files were changed from outside'],
  revert: ['rewind', 'A step was taken back'],
  rewind: ['rewind', 'Rewound or forked'],
};

/**
 * How each checkpoint is named: by its message, where the conversation has one.
 * @param {Message[]} messages
 * @returns {(checkpoint: Checkpoint) => {symbol: IconName, label: string, subject: string, ending?: string}}
 */
function namer(messages) {
  const byCheckpoint = new Map(messages.map((message) => [message.checkpoint_id, message]));
  const calls = new Map(messages.flatMap((message) => message.tool_calls).map((call) => [call.id, call]));
  return ({ id, kind, abandoned }) => {
    const [[symbol, label], message] = [KINDS[kind] ?? ['circle', kind], byCheckpoint.get(id)];
    const call = kind === 'result' && calls.get(message?.tool_call_id ?? '');
    if (call && message) {
      const outcome = message.outcome ?? { started: true };
      const ending = endingOf(call.name, message, outcome)?.text;
      return { symbol: iconOf(call.name), ...describe(call.name, outcome.args ?? call.args), ending };
    }
    if (!message && !abandoned && (kind === 'reply' || kind === 'result')) {
      return { symbol, label: 'Subagent', subject: kind === 'reply' ? 'replied' : 'ended a call' };
    }
    if (!message || message.role === 'tool') return { symbol, label, subject: '' };
    return {
      symbol,
      label,
      subject:
        firstWords(textOf(message.content)).replace(/^#+ |\*\*|`/g, '') ||
        `calls ${message.tool_calls.map((it) => it.name).join(', ')}`,
    };
  };
}

/** @extends {Component<{conversation: Conversation, title: string, chosen?: string}, {shown: number, isSince: boolean}>} */
export class Timeline extends Component {
  state = { shown: BATCH, isSince: false };

  render() {
    const { id, version } = this.props.conversation;
    const read = () => list(`${threadPath(id)}/checkpoints`);
    return html`<${Load} name=${id} version=${version} read=${read} draw=${this.#draw} />`;
  }

  /** @param {Checkpoint[]} all */
  #draw = (all) => {
    const [{ conversation, chosen }, { shown }] = [this.props, this.state];
    const [name, current] = [namer(conversation.messages), all.find(({ id }) => id === chosen)];
    const row = (/** @type {Checkpoint} */ checkpoint) => {
      const { symbol, label, subject, ending } = name(checkpoint);
      return html`<li key=${checkpoint.id} class="kind-${checkpoint.kind} ${checkpoint.abandoned ? 'abandoned' : ''}">
        <a
          href=${link('threads', conversation.id, 'timeline', checkpoint.id)}
          aria-current=${checkpoint === current ? 'page' : undefined}
        >
          ${icon(symbol)}<span class="title"><span class="label">${label}</span> ${subject}</span>
          ${ending && html`<span class="tag">${ending}</span>`}
          ${checkpoint.abandoned && html`<span class="tag">undone</span>`}
          <time class="facts" datetime=${checkpoint.created_at}>${when(checkpoint.created_at)}</time>
        </a>
      </li>`;
    };
    return html`<div class="panes timeline ${current ? 'chosen' : ''}">
      <div class="list">
        <ul class="rows" aria-label="Checkpoints, newest first">
          ${all.slice(-shown).reverse().map(row)}
          ${all.length > shown && html`<li><button class="button quiet" onClick=${() => this.setState({ shown: shown + 5 * BATCH })}>Show earlier checkpoints</button></li>`}
        </ul>
      </div>
      <div class="detail">
        ${
          current
            ? this.#detail(current, all[all.indexOf(current) - 1], name(current))
            : html`<${Empty} symbol="clock" title="Every step is a checkpoint"
                >Choose one to see what it changed, to fork from it, or to rewind to it.<//
              >`
        }
      </div>
    </div>`;
  };

  /**
   * @param {Checkpoint} checkpoint
   * @param {Checkpoint | undefined} previous The one before it in time. For a rewind, that is not its parent.
   * @param {{label: string, subject: string, ending?: string}} name
   */
  #detail({ id, kind, abandoned, changed_files: changedFiles }, previous, { label, subject, ending }) {
    const { conversation, title } = this.props;
    const { isSince } = this.state;
    const path = threadPath(conversation.id);
    const forkHere = async () => {
      const made = await fork(conversation.id, id, { ...conversation.thread?.metadata, title: `Fork of ${title}` });
      conversation.refresh();
      go('threads', made);
    };
    const rewind = async () => {
      await post(`${path}/rewind`, { checkpoint_id: id });
      conversation.refresh();
      go('threads', conversation.id);
    };
    const revert = async () => {
      await post(`${path}/revert`, { checkpoint_id: id });
      conversation.refresh();
      go('threads', conversation.id, 'timeline');
    };
    const revertBody = html`<p>
      What this step did to the thread's own files is undone. Later steps and all messages stay. If a later step changed
      the same lines, nothing is undone.
    </p>`;
    const body = html`<p>
        The messages, the plan and the thread's own files go back to this checkpoint. Host folders and the store stay as
        they are.
      </p>
      <p class="muted">Nothing is erased. Later checkpoints stay in the timeline, and you can return to them.</p>`;
    const read = () => readChanges(conversation.id, isSince ? { from: id } : { from: previous?.id ?? id, to: id });
    const draw = (/** @type {Changes} */ found) => changes(found, isSince ? undefined : kind);
    const span = (/** @type {boolean} */ value, /** @type {string} */ text) =>
      html`<button aria-pressed=${isSince === value} onClick=${() => this.setState({ isSince: value })}>
        ${text}
      </button>`;
    return html`<div class="bar">
        <a class="button bare back" href=${link('threads', conversation.id, 'timeline')}
          >${icon('chevron')}<span>Back to the timeline</span></a
        >
        <h2 class="title">${label} <span class="muted">${subject}</span></h2>
        ${ending && html`<span class="tag">${ending}</span>`}
        <span class="spacer" />
        ${
          changedFiles &&
          !abandoned &&
          kind !== 'rewind' &&
          html`<${Action}
            symbol="close"
            label="Take back"
            run=${revert}
            disabled=${Boolean(conversation.active)}
            ask=${{ title: 'Take back this step?', body: revertBody, yes: 'Take back' }}
          />`
        }
        <${Action} symbol="fork" label="Fork" run=${forkHere} />
        <${Action}
          symbol="rewind"
          label="Rewind"
          run=${rewind}
          disabled=${Boolean(conversation.active)}
          ask=${{ title: 'Rewind to here?', body, yes: 'Rewind' }}
        />
      </div>
      <div class="changes">
        ${conversation.active && html`<p class="muted">To rewind, first stop the agent. A fork can be made at any time.</p>`}
        <div class="switch" role="group" aria-label="Changes to files">
          ${span(false, 'In this step')}${span(true, 'Since then')}
        </div>
        <${Load} name="${id} ${isSince}" version=${isSince ? conversation.version : ''} read=${read} draw=${draw} />
      </div>`;
  }
}

/**
 * What a diff cannot show.
 * @param {string[]} mounts
 * @param {string | undefined} kind
 */
function unrecordedNote(mounts, kind) {
  if (mounts.length === 0 || WITHOUT_WRITES.includes(kind ?? '')) return null;
  const names = new Intl.ListFormat('en').format(mounts);
  const text = `Changes in ${names} are not recorded, so ${kind === 'rewind' ? 'they were not undone' : 'they are not shown'}.`;
  return html`<p class="note warn">${icon('alert')}<span>${text}</span></p>`;
}

/** @param {string[]} paths */
function ignoredNote(paths) {
  if (paths.length === 0) return null;
  const names = paths.slice(0, MAX_NAMED_IGNORED).join(', ') + (paths.length > MAX_NAMED_IGNORED ? ' and more' : '');
  return html`<p class="muted">Changed, and left out as ignored: ${reveal(names)}</p>`;
}

/**
 * @param {Changes} changes
 * @param {string | undefined} kind That of the checkpoint, where the changes are those of its one step.
 */
const changes = ({ files, isCut, ignoredPaths, unrecordedMounts }, kind) => html`
  ${unrecordedNote(unrecordedMounts, kind)} ${ignoredNote(ignoredPaths)}
  ${files.length + ignoredPaths.length === 0 && html`<p class="muted">${WITHOUT_WRITES.includes(kind ?? '') ? 'No file changed.' : 'No recorded file changed.'}</p>`}
  ${files.map(
    ({ path, change, kind, patch }) =>
      html`<div class="change" key=${path}>
        <div class="about">
          ${icon(kind === 'folder' ? 'folder' : 'file')}<code>${reveal(path)}</code><span class="tag">${change}</span>
          ${patch && html`<${DiffSize} patch=${patch} />`}
        </div>
        ${patch && html`<${Diff} patch=${patch} />`}
      </div>`,
  )}
  ${isCut && html`<p class="muted">Only the first ${MAX_FILES} are shown.</p>`}
`;
