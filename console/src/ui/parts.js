// Small pieces that several views use.

/** @import {View} from './html.js' */
/** @import {IconName} from './icons.js' */
import { explain, isFinal } from '../data/api.js';
import { backOff } from '../data/time.js';
import { Component, createRef, html } from './html.js';
import { icon } from './icons.js';

/** @param {{text: string}} props */
export const Problem = ({ text }) =>
  text && html`<p class="note bad" role="alert">${icon('alert')}<span>${text}</span></p>`;

/** @param {{symbol: IconName, title: string, children?: View}} props */
export const Empty = ({ symbol, title, children }) =>
  html`<div class="empty">
    ${icon(symbol)}
    <h2>${title}</h2>
    <p>${children}</p>
  </div>`;

export const Loading = () => html`<p class="loading" role="status">${icon('spinner')}Loading…</p>`;

/** @param {{status: string}} props A thread's. */
export function Status({ status }) {
  const label = { busy: 'Working', interrupted: 'Needs you' }[status];
  return label && html`<span class="status ${status}">${label}</span>`;
}

/**
 * Draws what `read` gives, and reads again when `name` or `version` differs. A new version keeps the old in view.
 * @template T
 * @extends {Component<
 *   {name: string, version?: string, read: () => Promise<T>, draw: (value: T) => View},
 *   {name?: string, value?: T, error?: string}
 * >}
 */
export class Load extends Component {
  #turn = 0;

  componentDidMount() {
    void this.#read();
  }

  /** @param {{name: string, version?: string}} before */
  componentDidUpdate({ name, version }) {
    if (name !== this.props.name || version !== this.props.version) void this.#read();
  }

  componentWillUnmount() {
    this.#turn += 1;
  }

  async #read() {
    const [turn, { name, read }] = [++this.#turn, this.props];
    for (let failures = 0; turn === this.#turn; await backOff(failures++)) {
      try {
        const value = await read();
        if (turn === this.#turn) this.setState({ name, value, error: '' });
        return;
      } catch (error) {
        if (turn === this.#turn) this.setState({ name, error: explain(error) });
        if (isFinal(error)) return;
      }
    }
  }

  render() {
    const { name, value, error } = this.state;
    if (name !== this.props.name) return html`<${Loading} />`;
    return error ? html`<${Problem} text=${error} />` : this.props.draw(/** @type {T} */ (value));
  }
}

/**
 * What is inside is drawn only while it is open. It follows `open` until a person has toggled it.
 * @extends {Component<{class: string, summary: View, draw: () => View, open?: boolean, onOpen?: () => void}, {open?: boolean}>}
 */
export class Fold extends Component {
  render() {
    const open = this.state.open ?? this.props.open ?? false;
    const toggle = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.setState({ open: !open });
      if (!open) this.props.onOpen?.();
    };
    return html`<details class="fold ${this.props.class}" open=${open}>
      <summary onClick=${toggle}>${this.props.summary}${icon('chevron')}</summary>
      ${open && this.props.draw()}
    </details>`;
  }
}

/**
 * A button for a request. With `ask`, a dialog comes first, and `run` is given its form. A request that has been
 * sent cannot be taken back, so the dialog offers no Cancel from then on.
 * @extends {Component<
 *   {label: string, symbol: IconName, class?: string, disabled?: boolean, run: (form: FormData) => Promise<unknown>,
 *    ask?: {title: string, body: View, yes: string, isDangerous?: boolean}},
 *   {isOpen?: boolean, isBusy?: boolean, error?: string, isUnconfirmed?: boolean}
 * >}
 */
export class Action extends Component {
  /** @type {import('preact').RefObject<HTMLDialogElement>} */
  #dialog = createRef();

  componentDidUpdate() {
    if (this.#dialog.current?.open === false) this.#dialog.current.showModal();
  }

  /** @param {FormData} form */
  async #run(form) {
    if (this.state.isBusy) return;
    this.setState({ isBusy: true, error: '' });
    try {
      await this.props.run(form);
      this.#close();
    } catch (error) {
      const isUnconfirmed = !isFinal(error);
      const text = explain(error) + (isUnconfirmed ? '. It may have been done all the same.' : '');
      this.setState({ isOpen: true, error: text, isUnconfirmed });
    }
    this.setState({ isBusy: false });
  }

  #close = () => {
    this.#dialog.current?.close();
    this.setState({ isOpen: false, error: '', isUnconfirmed: false });
  };

  /** @param {Event} event */
  #onEscape = (event) => (this.state.isBusy ? event.preventDefault() : this.#close());

  render() {
    const { label, symbol, ask, disabled } = this.props;
    const { isOpen, isBusy, error, isUnconfirmed } = this.state;
    const press = () => (ask ? this.setState({ isOpen: true }) : this.#run(new FormData()));
    const submit = (/** @type {SubmitEvent & {currentTarget: HTMLFormElement}} */ event) => {
      event.preventDefault();
      void this.#run(new FormData(event.currentTarget));
    };
    const title = ask?.title ?? `${label} ${isUnconfirmed ? 'was not confirmed' : 'failed'}`;
    // A browser closes a dialog at the second Escape whatever the page says. Drawing it again opens it again.
    const onClose = () => this.forceUpdate();
    return html`<button
        type="button"
        class="button ${this.props.class}"
        title=${label}
        disabled=${disabled}
        onClick=${press}
      >
        ${icon(isBusy ? 'spinner' : symbol)}<span>${label}</span>
      </button>
      ${
        isOpen &&
        html`<dialog ref=${this.#dialog} aria-label=${title} onCancel=${this.#onEscape} onClose=${onClose}>
          <form onSubmit=${submit}>
            <h2>${title}</h2>
            ${ask?.body}<${Problem} text=${error} />
            ${isBusy && html`<p class="note" role="status">${icon('spinner')}<span>This is under way, and can no longer be cancelled.</span></p>`}
            <div class="buttons">
              <button type="button" class="button" disabled=${isBusy} onClick=${this.#close}>
                ${ask && !isUnconfirmed ? 'Cancel' : 'Close'}
              </button>
              ${ask && html`<button class="button ${ask.isDangerous ? 'danger' : 'primary'}" aria-disabled=${isBusy}>${ask.yes}</button>`}
            </div>
          </form>
        </dialog>`
      }`;
  }
}

/** @extends {Component<{blob: Blob | undefined, label: string}>} Give it a new `key` with a new image. */
export class Picture extends Component {
  #url = this.props.blob ? URL.createObjectURL(this.props.blob) : '';

  componentWillUnmount() {
    URL.revokeObjectURL(this.#url);
  }

  render() {
    return this.#url && html`<img class="picture" src=${this.#url} alt=${this.props.label} />`;
  }
}
