// One call or question that waits for a person.

/** @import {Args, Decision, DecisionKind, Interrupt} from '../data/types.js' */
import { parse } from '../data/json.js';
import { load, save } from '../data/saved.js';
import { moment, spell } from '../ui/format.js';
import { Component, createRef, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Problem } from '../ui/parts.js';
import { DiffSize, fileOf, hasUnseen, reveal } from '../ui/text.js';
import { DECIDED, iconOf } from './calls.js';
import { isInView, isShortcut } from './keys.js';
import { Invocation, Proposal } from './proposal.js';

const TITLES = new Map(
  Object.entries({ execute: 'Run a command', write_file: 'Write a file', edit_file: 'Edit a file', delete: 'Delete' }),
);
/** @type {{kind: DecisionKind, label: string, key: string}[]} */
const CHOICES = [
  { kind: 'approve', label: 'Approve', key: 'a' },
  { kind: 'edit', label: 'Edit', key: 'e' },
  { kind: 'reject', label: 'Reject', key: 'r' },
  { kind: 'respond', label: 'Answer', key: 'm' },
];

/**
 * The arguments, with those that were changed. One that was not text is read as JSON.
 * @param {Args} args
 * @param {Record<string, string>} changes
 */
function edited(args, changes) {
  const entries = Object.entries(args).map(([name, value]) => {
    if (!Object.hasOwn(changes, name)) return [name, value];
    // A text field has only line feeds.
    if (typeof value === 'string')
      return [name, /^[^\n]*\r\n/.test(value) ? changes[name].replaceAll('\n', '\r\n') : changes[name]];
    try {
      return [name, parse(changes[name])];
    } catch {
      throw new SyntaxError(`${name} must be JSON`);
    }
  });
  return Object.fromEntries(entries);
}

/** @typedef {{mode?: DecisionKind, message: string, changes: Record<string, string>, error?: string}} State */

/**
 * @extends {Component<{name: string, interrupt: Interrupt, decision?: Decision, isSent?: boolean,
 *   onDecide: (decision: Decision | undefined) => void, onApproveAll: () => void}, State>}
 */
export class Card extends Component {
  /** @type {import('preact').RefObject<HTMLElement>} */
  #root = createRef();
  /** @type {State} */
  state = load(this.props.name) ?? { mode: this.#firstMode, message: '', changes: {} };

  /** @returns {DecisionKind | undefined} */
  get #firstMode() {
    return this.props.interrupt.kind === 'question' ? 'respond' : undefined;
  }

  /**
   * @param {Partial<State>} state
   * @param {() => void} [then]
   */
  #update(state, then) {
    save(this.props.name, { ...this.state, ...state, error: '' });
    this.setState({ error: '', ...state }, then);
  }

  /** @param {DecisionKind} mode */
  #pick(mode) {
    if (mode === 'approve') return this.props.onDecide({ type: mode });
    // The last text is most often the one to change: a command, or what a file is to hold.
    const last = Object.values(this.props.interrupt.args).findLastIndex((value) => typeof value === 'string');
    const at = mode === 'edit' ? Math.max(last, 0) : 0;
    this.#update({ mode }, () => {
      this.#root.current?.scrollIntoView({ block: 'nearest' });
      this.#root.current?.querySelectorAll('textarea')[at]?.focus();
    });
  }

  #back = () => this.#update({ mode: this.#firstMode }, () => this.#root.current?.focus());

  /** @param {Event} event */
  #submit = (event) => {
    event.preventDefault();
    const [{ mode: type, message, changes }, { interrupt, onDecide }] = [this.state, this.props];
    try {
      if (type === 'edit') onDecide({ type, args: edited(interrupt.args, changes) });
      else if (type) onDecide({ type, message: message.trim() || undefined });
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      this.setState({ error: error.message });
    }
  };

  /** @param {KeyboardEvent} event */
  #onKey = (event) => {
    if (event.repeat || event.isComposing || this.props.decision) return;
    const { mode } = this.state;
    if (mode && event.key === 'Escape') return this.#back();
    if (mode && event.key === 'Enter' && (event.ctrlKey || event.metaKey))
      return this.#root.current?.querySelector('form')?.requestSubmit();
    if (mode !== this.#firstMode || !isShortcut(event)) return;
    const kind = CHOICES.find(({ key }) => key === event.key.toLowerCase())?.kind;
    if (!kind || !this.props.interrupt.allowed_decisions.includes(kind)) return;
    event.preventDefault();
    const card = this.#root.current;
    if (kind === 'approve' && card && !isInView(card)) card.scrollIntoView();
    else if (kind === 'approve' && event.shiftKey) this.props.onApproveAll();
    else this.#pick(kind);
  };

  render() {
    const [{ interrupt, decision }, { mode }] = [this.props, this.state];
    const { kind, name, args, preview, subagent_name: subagent, expires_at: expiry } = interrupt;
    const action = kind === 'client_tool' ? `Waiting for the app to run ${name}` : (TITLES.get(name) ?? `Use ${name}`);
    const title = kind === 'question' ? 'A question for you' : action;
    const texts = [preview ?? '', ...Object.entries(args).flat().map(spell)];
    // The preview names the file that would change. The argument may be a link to it.
    const path = decision?.args ? decision.args.file_path : (fileOf(preview ?? '') ?? args.file_path);
    const body = () => {
      if (decision?.args) return html`<${Invocation} name=${name} args=${decision.args} />`;
      return (decision || mode !== 'edit') && html`<${Proposal} interrupt=${interrupt} />`;
    };
    return html`<div
      ref=${this.#root}
      class="card ${decision ? 'decided' : ''}"
      role="group"
      aria-label=${title}
      tabindex="0"
      onKeyDown=${this.#onKey}
    >
      <div class="about">
        ${icon(iconOf(name))}<strong>${reveal(title)}</strong>
        ${typeof path === 'string' && html`<code>${reveal(path)}</code>`}
        ${subagent && html`<span class="tag">${subagent}</span>`}
        ${preview && !decision?.args && html`<${DiffSize} patch=${preview} />`}
      </div>
      ${body()}
      ${texts.some(hasUnseen) && html`<p class="note warn">${icon('alert')}<span>This has invisible characters. Each is shown by its code.</span></p>`}
      ${
        expiry &&
        html`<p class="note">
          ${icon('clock')}<span>Rejected unless answered by <time datetime=${expiry}>${moment(expiry)}</time></span>
        </p>`
      }
      ${decision ? this.#outcome(decision) : mode ? this.#form(mode) : this.#choices()}
    </div>`;
  }

  #choices() {
    const allowed = CHOICES.filter(({ kind }) => this.props.interrupt.allowed_decisions.includes(kind));
    return html`<div class="buttons">
      ${allowed.map(
        ({ kind, label, key }) =>
          html`<button
            class="button ${{ approve: 'primary', respond: 'quiet', edit: '', reject: '' }[kind]}"
            aria-keyshortcuts=${key}
            onClick=${() => this.#pick(kind)}
          >
            ${label}<kbd aria-hidden="true">${key.toUpperCase()}</kbd>
          </button>`,
      )}
    </div>`;
  }

  /** @param {Decision} decision */
  #outcome({ type, message }) {
    const { isSent, onDecide } = this.props;
    return html`<div class="buttons">
      <span class="verdict ${type === 'reject' ? 'bad' : 'good'}">
        ${icon(isSent ? 'spinner' : type === 'reject' ? 'close' : 'check')}${DECIDED[type]}${message && `: ${message}`}
      </span>
      ${!isSent && html`<button class="button quiet" onClick=${() => onDecide(undefined)}>Undo</button>`}
    </div>`;
  }

  /** @param {DecisionKind} mode */
  #form(mode) {
    const [{ args, allowed_decisions: allowed }, { message, changes, error }] = [this.props.interrupt, this.state];
    /** @type {(label: string, value: string, change: (value: string) => Partial<State>) => unknown} */
    const field = (label, value, change) =>
      html`<label class="field">
          ${reveal(label)}
          <textarea
            class=${mode === 'edit' ? 'code' : ''}
            value=${value}
            required=${mode === 'respond'}
            spellcheck=${mode !== 'edit'}
            onInput=${(/** @type {{currentTarget: HTMLTextAreaElement}} */ event) => this.#update(change(event.currentTarget.value))}
          />
        </label>
        ${mode === 'edit' && hasUnseen(value) && html`<pre class="revealed">${reveal(value)}</pre>`}`;
    const argument = (/** @type {string} */ name) =>
      field(name, Object.hasOwn(changes, name) ? changes[name] : spell(args[name]), (value) => ({
        changes: { ...changes, [name]: value },
      }));
    const label = mode === 'reject' ? 'Reason, for the agent (optional)' : 'Your answer';
    return html`<form onSubmit=${this.#submit}>
      ${mode === 'edit' ? Object.keys(args).map(argument) : field(label, message, (value) => ({ message: value }))}
      <${Problem} text=${error} />
      <div class="buttons">
        <button class="button ${mode === 'reject' ? 'danger' : 'primary'}">
          ${mode === 'edit' ? 'Approve with edits' : mode === 'reject' ? 'Reject' : 'Answer'}<kbd aria-hidden="true"
            >Ctrl ↵</kbd
          >
        </button>
        ${
          mode !== this.#firstMode
            ? html`<button type="button" class="button quiet" onClick=${this.#back}>Back</button>`
            : allowed.includes('reject') &&
              html`<button type="button" class="button quiet" onClick=${() => this.#pick('reject')}>Decline</button>`
        }
      </div>
    </form>`;
  }
}
