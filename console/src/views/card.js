// One call or question that waits for a person. Once it is decided, here or elsewhere, only its buttons give way to the
// verdict. So it keeps its size, and a field that is being typed in keeps the focus.

/** @import {Form, Pause} from '../data/pauses.js' */
/** @import {Decision, DecisionKind, Interrupt, Scope} from '../data/types.js' */
import { editedArguments, restoreLineEnds, withLineFeeds } from '../data/edits.js';
import { firstModeOf } from '../data/pauses.js';
import { count, moment, spell } from '../ui/format.js';
import { Component, createRef, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Problem } from '../ui/parts.js';
import { Steady } from '../ui/steady.js';
import { DiffSize, LineCounts, fileOf, hasUnseen, reveal } from '../ui/text.js';
import { iconOf } from './calls.js';
import { ChangedFiles } from './changed-files.js';
import { isInView, isShortcut, isUsingKeyboard } from './keys.js';
import { Invocation, Proposal } from './proposal.js';
import { answerTo, FormFields, titleOf } from './server-request.js';
import { ScopeField } from './standing-approvals.js';
import { Verdict } from './verdict.js';

const TITLES = new Map(
  Object.entries({
    execute: 'Run a command',
    write_file: 'Write a file',
    edit_file: 'Edit a file',
    delete: 'Delete',
    process: 'Use a background process',
    web_fetch: 'Fetch a page',
    web_search: 'Search the web',
  }),
);
const SUBMIT_LABELS = new Map(
  Object.entries({ edit: 'Approve with edits', approve_always: 'Approve for this thread', reject: 'Reject' }),
);
/** @type {{kind: DecisionKind, label: string, key: string, style: string}[]} */
const CHOICES = [
  { kind: 'approve', label: 'Approve', key: 'a', style: 'primary' },
  { kind: 'edit', label: 'Edit', key: 'e', style: '' },
  { kind: 'reject', label: 'Reject', key: 'r', style: '' },
  { kind: 'respond', label: 'Answer', key: 'm', style: 'quiet' },
];

/**
 * @extends {Component<{pause: Pause, interrupt: Interrupt, isNew: boolean, isHeld: boolean,
 *   onDecide: (decision: Decision | undefined) => void, onApproveAll: () => void}, {error?: string}>}
 */
export class Card extends Component {
  /** @type {import('preact').RefObject<HTMLElement>} */
  #root = createRef();

  /** @type {number | undefined} */
  #buttonsHeight;

  get #form() {
    return this.props.pause.formOf(this.props.interrupt);
  }

  get #isUndecided() {
    const { pause, interrupt } = this.props;
    return pause.isOpen && pause.undecided.includes(interrupt);
  }

  /** Changes are taken in part by their checkboxes, so their arguments are not edited. */
  get #choices() {
    const { allowed_decisions: allowed, changes } = this.props.interrupt;
    return CHOICES.filter(({ kind }) => allowed.includes(kind) && !(changes && kind === 'edit'));
  }

  /** Changes cannot be approved before they are on the screen, or while no file is chosen. */
  get #canApprove() {
    const { pause, interrupt } = this.props;
    return !interrupt.changes || (!pause.offer.isUnread && this.#form.paths?.length !== 0);
  }

  #approve() {
    const { paths } = this.#form;
    if (this.#canApprove) this.props.onDecide(paths ? { type: 'edit', args: { paths } } : { type: 'approve' });
  }

  #pickAlways = () => {
    const focus = () => this.#root.current?.querySelector('input')?.focus();
    this.#fill({ mode: 'approve_always', scope: this.props.interrupt.scopes?.[0] }, focus);
  };

  /**
   * @param {Partial<Form>} fields
   * @param {() => void} [then] Is called once the card has been drawn again, which is before the next key arrives.
   */
  #fill(fields, then) {
    this.props.pause.fill(this.props.interrupt, fields);
    this.setState({ error: '' }, then);
  }

  /** @param {DecisionKind} mode */
  #pick(mode) {
    if (!this.#isUndecided) return;
    if (mode === 'approve') return this.#approve();
    // The last text is most often the one to change: a command, or what a file is to hold.
    const last = Object.values(this.props.interrupt.args).findLastIndex((value) => typeof value === 'string');
    const at = mode === 'edit' ? Math.max(last, 0) : 0;
    this.#fill({ mode }, () => {
      this.#root.current?.scrollIntoView({ block: 'nearest' });
      this.#root.current?.querySelectorAll('textarea')[at]?.focus();
    });
  }

  /** After a click the card does not take the focus, since the next keys may be meant for the message field. */
  #leaveFields = () => {
    if (isUsingKeyboard()) this.#root.current?.focus({ preventScroll: true });
  };

  #back = () => this.#fill({ mode: firstModeOf(this.props.interrupt) }, this.#leaveFields);

  /** @param {Event} event */
  #submit = (event) => {
    event.preventDefault();
    const { mode: type, message, changes, scope } = this.#form;
    if (!type || !this.#isUndecided) return;
    if (type === 'approve_always') {
      this.#leaveFields();
      return this.props.onDecide({ type, scope });
    }
    try {
      const args = type === 'edit' && editedArguments(this.props.interrupt.args, changes);
      const { form } = this.props.interrupt;
      const answer = form && type === 'respond' ? answerTo(form, changes) : message;
      this.#leaveFields();
      this.props.onDecide(args ? { type, args } : { type, message: answer.trim() || undefined });
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      this.setState({ error: error.message });
    }
  };

  /** @param {KeyboardEvent} event */
  #onKey = (event) => {
    const { interrupt, isNew } = this.props;
    if (event.repeat || event.isComposing || isNew) return;
    const card = this.#root.current;
    if (!this.#isUndecided) return event.key === 'Escape' && card?.focus();
    const { mode } = this.#form;
    if (mode && event.key === 'Escape') return this.#back();
    if (mode && event.key === 'Enter' && (event.ctrlKey || event.metaKey))
      return card?.querySelector('form')?.requestSubmit();
    if (mode !== firstModeOf(interrupt) || !isShortcut(event)) return;
    const kind = this.#choices.find(({ key }) => key === event.key.toLowerCase())?.kind;
    if (!kind) return;
    event.preventDefault();
    if (kind === 'approve' && card && !isInView(card)) card.scrollIntoView();
    else if (kind === 'approve' && event.shiftKey && !interrupt.changes) this.props.onApproveAll();
    else this.#pick(kind);
  };

  render() {
    const { pause, interrupt } = this.props;
    const { mode } = this.#form;
    const { kind, name, args, preview, changes, hosts, subagent_name: subagent, expires_at: expiry } = interrupt;
    const known = changes ? `Write ${count(changes.files, 'changed file')} to the folder` : TITLES.get(name);
    const action = kind === 'client_tool' ? `Waiting for the app to run ${name}` : (known ?? `Use ${name}`);
    const title = kind === 'question' ? 'A question for you' : (titleOf(interrupt) ?? action);
    const texts = [preview ?? '', ...Object.entries(args).flat().map(spell)];
    // The preview names the file that would change. The argument may be a link to it. An edit may change both.
    const path = mode !== 'edit' && !changes && (fileOf(preview ?? '') ?? args.file_path);
    return html`<div
      ref=${this.#root}
      class="card ${this.#isUndecided ? '' : 'decided'} ${pause.isOpen ? '' : 'closed'} ${changes ? 'offer' : ''}"
      role="group"
      aria-label=${title}
      tabindex="0"
      onKeyDown=${this.#onKey}
    >
      <div class="about">
        ${icon(iconOf(name))}<strong>${reveal(title)}</strong>
        ${typeof path === 'string' && html`<code>${reveal(path)}</code>`}
        ${subagent && html`<span class="tag">${subagent}</span>`}
        ${changes ? html`<${LineCounts} added=${changes.additions} removed=${changes.deletions} />` : preview && mode !== 'edit' && html`<${DiffSize} patch=${preview} />`}
      </div>
      ${interrupt.agent_message && html`<p class="note"><span>The agent says: ${reveal(interrupt.agent_message)}</span></p>`}
      ${changes ? this.#changedFiles() : mode !== 'edit' && html`<${Proposal} interrupt=${interrupt} />`}
      ${interrupt.reason && html`<p class="note warn">${icon('alert')}<span>${reveal(interrupt.reason)}</span></p>`}
      ${
        hosts &&
        html`<p class="note warn">
          ${icon('alert')}<span
            >If you approve, it runs with the network and can reach: <strong>${reveal(hosts.join(', '))}</strong></span
          >
        </p>`
      }
      ${pause.changedCalls.has(interrupt.tool_call_id) && html`<p class="note warn">${icon('alert')}<span>The files have changed since this was last asked, so the preview is new.</span></p>`}
      ${texts.some(hasUnseen) && html`<p class="note warn">${icon('alert')}<span>This has invisible characters. Each is shown by its code.</span></p>`}
      ${
        expiry &&
        html`<p class="note">
          ${icon('clock')}<span>Rejected unless answered by <time datetime=${expiry}>${moment(expiry)}</time></span>
        </p>`
      }
      <form onSubmit=${this.#submit}>
        ${mode && this.#fields(mode)}
        <${Problem} text=${this.state.error} />
        <div class="buttons" style=${{ minHeight: this.#keptHeight() }}>
          ${this.#isUndecided ? this.#buttons(mode) : this.#verdict()}
        </div>
      </form>
      ${this.#editMadeElsewhere()}
    </div>`;
  }

  #changedFiles() {
    const { pause, interrupt } = this.props;
    return html`<${ChangedFiles}
      pause=${pause}
      interrupt=${interrupt}
      summary=${interrupt.changes}
      chosen=${this.#form.paths}
      isLocked=${!this.#isUndecided || !interrupt.allowed_decisions.includes('edit')}
      onChoose=${(/** @type {string[] | undefined} */ paths) => this.#fill({ paths })}
    />`;
  }

  #approveLabel() {
    const { url, changes } = this.props.interrupt;
    const { paths } = this.#form;
    if (changes && paths) return `Approve ${paths.length} of ${count(changes.files, 'file')}`;
    return url ? 'Continue' : 'Approve';
  }

  /** On a narrow screen the buttons take two rows, and the verdict must not take fewer. */
  #keptHeight() {
    if (this.#isUndecided) this.#buttonsHeight = undefined;
    else this.#buttonsHeight ??= this.#root.current?.querySelector('.buttons')?.clientHeight;
    return `${this.#buttonsHeight ?? 0}px`;
  }

  /** @param {Form['mode']} mode */
  #buttons(mode) {
    const { interrupt, isHeld } = this.props;
    const allowed = interrupt.allowed_decisions;
    if (!mode) {
      const buttons = this.#choices.map(
        ({ kind, label, key, style }) =>
          html`<button
            key=${kind}
            type="button"
            class="button ${style}"
            aria-keyshortcuts=${key}
            aria-disabled=${isHeld || (kind === 'approve' && !this.#canApprove)}
            onClick=${() => this.#pick(kind)}
          >
            ${kind === 'approve' ? this.#approveLabel() : label}<kbd aria-hidden="true">${key.toUpperCase()}</kbd>
          </button>`,
      );
      return [...buttons, interrupt.scopes && this.#quietButton('Always…', this.#pickAlways)];
    }
    const label = SUBMIT_LABELS.get(mode) ?? 'Answer';
    const other =
      mode !== firstModeOf(interrupt)
        ? this.#quietButton('Back', this.#back)
        : allowed.includes('reject') && this.#quietButton('Decline', () => this.#pick('reject'));
    return html`<button key="submit" class="button ${mode === 'reject' ? 'danger' : 'primary'}" aria-disabled=${isHeld}>
        ${label}<kbd aria-hidden="true">Ctrl ↵</kbd>
      </button>
      ${other}`;
  }

  /**
   * The key makes it a new element, which does not inherit the focus of the button that was there before.
   * @param {string} label
   * @param {() => void} onClick
   */
  #quietButton(label, onClick) {
    const { isHeld } = this.props;
    return html`<button key=${label} type="button" class="button quiet" aria-disabled=${isHeld} onClick=${onClick}>
      ${label}
    </button>`;
  }

  #verdict() {
    const { pause, interrupt, onDecide } = this.props;
    if (!pause.isOvertaken && !pause.decidable.includes(interrupt)) {
      return html`<span class="verdict muted"
        >${icon('clock')}Waiting for a reviewer in ${interrupt.reviewers?.join(' or ')}</span
      >`;
    }
    return html`<${Verdict} pause=${pause} interrupt=${interrupt} />
      ${pause.isOpen && this.#quietButton('Undo', () => onDecide(undefined))}
      ${pause.isOvertaken && pause.isKept && html`<${Steady} draw=${this.#dismissButton} />`}`;
  }

  /** @param {{isHeld: boolean}} state It is held at first, since it takes the place of a button that was aimed at. */
  #dismissButton = ({ isHeld }) =>
    html`<button type="button" class="button quiet" aria-disabled=${isHeld} onClick=${() => this.props.pause.dismiss()}>
      Dismiss
    </button>`;

  #editMadeElsewhere() {
    const { pause, interrupt } = this.props;
    const outcome = pause.sequel?.calls.get(interrupt.tool_call_id)?.outcome;
    if (interrupt.changes || !pause.isTouched || outcome?.decision !== 'edit' || !outcome.args) return null;
    return html`<p class="note">It was started with these arguments:</p>
      <${Invocation} name=${interrupt.name} args=${outcome.args} />`;
  }

  /** @param {Decision['type']} mode */
  #fields(mode) {
    const { message, changes, scope } = this.#form;
    if (mode === 'approve_always') {
      return html`<${ScopeField}
        interrupt=${this.props.interrupt}
        scope=${scope}
        isLocked=${!this.#isUndecided}
        onChange=${(/** @type {Scope} */ chosen) => this.#fill({ scope: chosen })}
      />`;
    }
    const { form } = this.props.interrupt;
    if (form && mode === 'respond') {
      const change = (/** @type {string} */ name, /** @type {string} */ typed) =>
        this.#fill({ changes: { ...this.#form.changes, [name]: typed } });
      return html`<${FormFields} form=${form} changes=${changes} onChange=${change} />`;
    }
    if (mode !== 'edit') {
      const label = mode === 'reject' ? 'Reason, for the agent (optional)' : 'Your answer';
      return this.#field(label, message, (typed) => ({ message: typed }));
    }
    return Object.entries(this.props.interrupt.args).map(([name, value]) => {
      const original = spell(value);
      const isChanged = Object.hasOwn(changes, name);
      const exact = isChanged ? restoreLineEnds(original, changes[name]) : original;
      const shown = isChanged ? changes[name] : withLineFeeds(original);
      return html`${this.#field(name, shown, (typed) => ({ changes: { ...this.#form.changes, [name]: typed } }))}
      ${hasUnseen(exact) && html`<pre class="revealed">${reveal(exact)}</pre>`}`;
    });
  }

  /**
   * @param {string} label
   * @param {string} value
   * @param {(typed: string) => Partial<Form>} change
   */
  #field(label, value, change) {
    const { pause, interrupt } = this.props;
    const { mode } = this.#form;
    // When the pause ends elsewhere, the field still takes what is being typed, so that the person can copy it whole.
    const isDecidedHere = Boolean(pause.chosen[interrupt.id]);
    return html`<label class="field">
      ${reveal(label)}
      <textarea
        class=${mode === 'edit' ? 'code' : ''}
        value=${value}
        required=${mode === 'respond'}
        readonly=${isDecidedHere}
        spellcheck=${mode !== 'edit'}
        onFocus=${() => pause.isOpen && this.#fill({})}
        onInput=${(/** @type {{currentTarget: HTMLTextAreaElement}} */ event) => this.#fill(change(event.currentTarget.value))}
      />
    </label>`;
  }
}
