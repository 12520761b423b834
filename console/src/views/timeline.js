// A thread's checkpoints, newest first: what each did to the files, and going on from one.

/** @import {Conversation} from '../data/conversation.js' */
/** @import {Checkpoint, FileDiff, Message, Thread} from '../data/types.js' */
/** @import {IconName} from '../ui/icons.js' */
import { list, post, threadPath } from '../data/api.js';
import { firstWords, textOf } from '../data/words.js';
import { when } from '../ui/format.js';
import { Component, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Action, Empty, Load } from '../ui/parts.js';
import { go, link } from '../ui/route.js';
import { Diff, DiffSize, reveal } from '../ui/text.js';
import { describe, iconOf } from './calls.js';

const BATCH = 100;
const MAX_FILES = 100;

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
  rewind: ['rewind', 'Rewound or forked'],
};

/**
 * How each checkpoint is named: by its message, where the conversation has one.
 * @param {Message[]} messages
 * @returns {(checkpoint: Checkpoint) => {symbol: IconName, label: string, subject: string}}
 */
function namer(messages) {
  const byCheckpoint = new Map(messages.map((message) => [message.checkpoint_id, message]));
  const calls = new Map(messages.flatMap((message) => message.tool_calls).map((call) => [call.id, call]));
  return ({ id, kind, abandoned }) => {
    const [[symbol, label], message] = [KINDS[kind] ?? ['circle', kind], byCheckpoint.get(id)];
    const call = kind === 'result' && calls.get(message?.tool_call_id ?? '');
    if (call) return { symbol: iconOf(call.name), ...describe(call.name, call.args) };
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
      const { symbol, label, subject } = name(checkpoint);
      return html`<li key=${checkpoint.id} class="kind-${checkpoint.kind} ${checkpoint.abandoned ? 'abandoned' : ''}">
        <a
          href=${link('threads', conversation.id, 'timeline', checkpoint.id)}
          aria-current=${checkpoint === current ? 'page' : undefined}
        >
          ${icon(symbol)}<span class="title"><span class="label">${label}</span> ${subject}</span>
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
            ? this.#detail(current, name(current))
            : html`<${Empty} symbol="clock" title="Every step is a checkpoint"
                >Choose one to see what it changed, to fork from it, or to rewind to it.<//
              >`
        }
      </div>
    </div>`;
  };

  /**
   * @param {Checkpoint} checkpoint
   * @param {{label: string, subject: string}} name
   */
  #detail({ id, parent_id: parent }, { label, subject }) {
    const [{ conversation, title }, { isSince }] = [this.props, this.state];
    const path = threadPath(conversation.id);
    const fork = async () => {
      const metadata = { ...conversation.thread?.metadata, title: `Fork of ${title}` };
      /** @type {Thread} */
      const made = await post(`${path}/fork`, { checkpoint_id: id, metadata });
      conversation.refresh();
      go('threads', made.id);
    };
    const rewind = async () => {
      await post(`${path}/rewind`, { checkpoint_id: id });
      conversation.refresh();
      go('threads', conversation.id);
    };
    const body = html`<p>
        The messages, the plan and the thread's own files go back to this checkpoint. Host folders and the store stay as
        they are.
      </p>
      <p class="muted">Nothing is erased. Later checkpoints stay in the timeline, and you can return to them.</p>`;
    const query = { ...(isSince ? { from: id } : { from: parent ?? id, to: id }), limit: MAX_FILES + 1 };
    const read = () => list(`${path}/diff`, query, (items) => items.length > MAX_FILES);
    const span = (/** @type {boolean} */ value, /** @type {string} */ text) =>
      html`<button aria-pressed=${isSince === value} onClick=${() => this.setState({ isSince: value })}>
        ${text}
      </button>`;
    return html`<div class="bar">
        <a class="button bare back" href=${link('threads', conversation.id, 'timeline')}
          >${icon('chevron')}<span>Back to the timeline</span></a
        >
        <h2 class="title">${label} <span class="muted">${subject}</span></h2>
        <span class="spacer" />
        <${Action} symbol="fork" label="Fork" run=${fork} />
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
        <${Load} name="${id} ${isSince}" version=${isSince ? conversation.version : ''} read=${read} draw=${changes} />
      </div>`;
  }
}

/** @param {FileDiff[]} files */
const changes = (files) => html`
  ${files.length === 0 && html`<p class="muted">No file changed.</p>`}
  ${files.slice(0, MAX_FILES).map(
    ({ path, change, kind, patch }) =>
      html`<div class="change" key=${path}>
        <div class="about">
          ${icon(kind === 'folder' ? 'folder' : 'file')}<code>${reveal(path)}</code><span class="tag">${change}</span>
          ${patch && html`<${DiffSize} patch=${patch} />`}
        </div>
        ${patch && html`<${Diff} patch=${patch} />`}
      </div>`,
  )}
  ${files.length > MAX_FILES && html`<p class="muted">Only the first ${MAX_FILES} are shown.</p>`}
`;
