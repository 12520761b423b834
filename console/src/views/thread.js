// A thread: its heading, and its conversation, files or timeline.

/** @import {Thread, Todo} from '../data/types.js' */
import { post, request, threadPath } from '../data/api.js';
import { markForkSeen } from '../data/checkpoints.js';
import { Conversation } from '../data/conversation.js';
import { draftOf, dropAttachmentsIn } from '../data/draft.js';
import { overview } from '../data/overview.js';
import { firstWords, textOf } from '../data/words.js';
import { count, short } from '../ui/format.js';
import { Component, createRef, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Action, Empty, Fold, Loading, Problem, Status } from '../ui/parts.js';
import { go, here, link } from '../ui/route.js';
import { Composer } from './composer.js';
import { Files } from './files.js';
import { Todos } from './message.js';
import { StandingApprovals } from './standing-approvals.js';
import { Timeline } from './timeline.js';
import { Transcript } from './transcript.js';

const TABS = { '': 'Conversation', files: 'Files', timeline: 'Timeline' };

/** @extends {Component<{id: string, route: string[]}>} */
export class ThreadView extends Component {
  #conversation = new Conversation(this.props.id);
  /** @type {import('preact').RefObject<Transcript>} */
  #transcript = createRef();

  componentDidMount() {
    markForkSeen(this.props.id);
  }

  componentWillUnmount() {
    this.#conversation.close();
  }

  render() {
    const { id, thread, error, isGone } = this.#conversation;
    const [tab = '', ...rest] = this.props.route;
    if (isGone) {
      const { text } = draftOf(id);
      return html`<header class="head"><h1>Thread</h1></header>
        <${Empty} symbol="alert" title="This thread cannot be shown">${error}.<//>
        ${text && html`<p class="note plain">You had written: ${text}</p>`}`;
    }
    const waiting = html`<div class="page">${error ? html`<${Problem} text=${error} />` : html`<${Loading} />`}</div>`;
    // The message field is there from the start and stays the same element, so that no key is lost while the rest loads.
    return html`${thread ? this.#content(thread, tab, rest) : waiting}
    ${tab !== 'files' && tab !== 'timeline' && this.#dock()}`;
  }

  /**
   * @param {Thread} thread
   * @param {string} tab
   * @param {string[]} rest What follows the tab in the address.
   */
  #content(thread, tab, rest) {
    const conversation = this.#conversation;
    const { id, spoken } = conversation;
    const title = overview.titleOf(id, thread) || firstWords(textOf(spoken[0]?.content ?? '')) || 'Untitled';
    return html`<header class="head tabbed">
        <h1 class="title">${title}</h1>
        <${Status} status=${thread.status} />
        <span class="spacer" />
        ${this.#actions(title)}
        <nav class="tabs" aria-label="Thread">
          ${Object.entries(TABS).map(
            ([name, label]) =>
              html`<a
                href=${link('threads', id, ...(name ? [name] : []))}
                aria-current=${name === tab ? 'page' : undefined}
                >${label}</a
              >`,
          )}
          <span class="spacer" />
          ${this.#facts(thread)}
        </nav>
      </header>
      <p class="unsighted" role="status">${this.#announcement()}</p>
      ${
        tab === 'files'
          ? html`<${Files}
              conversation=${conversation}
              path=${rest.length > 0 ? `/${rest.join('/')}` : '/workspace'}
            />`
          : tab === 'timeline'
            ? html`<${Timeline} conversation=${conversation} title=${title} chosen=${rest[0]} />`
            : html`<${Transcript} ref=${this.#transcript} conversation=${conversation} />`
      }`;
  }

  /** A screen reader is told of each turn, and not of each word. */
  #announcement() {
    const { active, setback, spoken } = this.#conversation;
    if (active?.status === 'interrupted') return `The agent waits for ${count(active.interrupts.length, 'decision')}.`;
    if (active || setback) return active ? 'The agent is working.' : 'The agent has stopped.';
    return spoken.length > 0 ? 'The agent has finished.' : '';
  }

  /** @param {Thread} thread */
  #facts({ agent }) {
    const usages = this.#conversation.executions.map(({ usage }) => usage);
    const [read, written] = usages.reduce(([a, b], it) => [a + it.input_tokens, b + it.output_tokens], [0, 0]);
    const cost = usages.reduce((sum, it) => sum + (it.cost_usd ?? it.partial_cost_usd ?? 0), 0);
    const isPartial = usages.some((it) => it.cost_usd === null);
    return html`<span class="facts">
      ${agent && html`<span class="agent">${agent}</span>`}
      ${read + written > 0 && html`<span title="${count(read, 'token')} in, ${count(written, 'token')} out">${short(read + written)} tokens</span>`}
      ${cost > 0 && html`<span>${isPartial ? 'at least ' : ''}$${cost < 1 ? cost.toPrecision(2) : cost.toFixed(2)}</span>`}
    </span>`;
  }

  /** @param {string} title */
  #actions(title) {
    const conversation = this.#conversation;
    const rename = async (/** @type {FormData} */ form) => {
      const metadata = { title: String(form.get('title')).trim() || null };
      await request(threadPath(conversation.id), { method: 'PATCH', json: { metadata } });
      conversation.refresh();
    };
    const remove = async () => {
      await request(threadPath(conversation.id), { method: 'DELETE' });
      conversation.close();
      dropAttachmentsIn(conversation.id);
      overview.refresh();
      if (here()[1] === conversation.id) go();
    };
    const field = html`<label class="field"
      >Title<input name="title" defaultValue=${title} maxlength="200" autocomplete="off"
    /></label>`;
    const warning = html`<p>Its work stops, and its messages, checkpoints and files are removed for good.</p>`;
    return html`<${Action}
        class="bare"
        symbol="edit"
        label="Rename"
        run=${rename}
        ask=${{ title: 'Rename the thread', body: field, yes: 'Rename' }}
      />
      <${Action}
        class="bare"
        symbol="trash"
        label="Delete"
        run=${remove}
        ask=${{ title: 'Delete the thread?', body: warning, yes: 'Delete', isDangerous: true }}
      />`;
  }

  #dock() {
    const conversation = this.#conversation;
    const { id, active, todos, executions } = conversation;
    const stop = async () => {
      await post(`executions/${active?.id}/cancel`);
      conversation.refresh();
    };
    const onSent = () => {
      conversation.refresh();
      this.#transcript.current?.follow();
    };
    return html`<div class="dock">
      <div class="column">
        ${executions.length > 0 && html`<${StandingApprovals} thread=${id} version=${executions[0].checkpoint_id} />`}
        ${todos.length > 0 && html`<${Plan} todos=${todos} />`}
        <${Composer}
          draft=${draftOf(id)}
          placeholder=${active ? 'Steer the agent' : 'Send a message'}
          onSent=${onSent}
          stop=${active && html`<${Action} class="quiet" symbol="stop" label="Stop" run=${stop} />`}
        >
          ${active?.status === 'interrupted' && html`<p class="hint"><kbd>Esc</kbd> goes to the card</p>`}
        <//>
      </div>
    </div>`;
  }
}

/** @param {{todos: Todo[]}} props */
function Plan({ todos }) {
  const done = todos.filter(({ status }) => status === 'completed').length;
  const next = todos.find(({ status }) => status === 'in_progress') ?? todos.find(({ status }) => status === 'pending');
  const summary = html`${icon('plan')}<span class="label">Plan</span
    ><span class="title">${next?.content ?? 'All done'}</span> <span class="state">${done} of ${todos.length}</span>`;
  return html`<${Fold} class="plan" summary=${summary} draw=${() => html`<${Todos} todos=${todos} />`} />`;
}
