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
 * A button for a request. With `ask`, a dialog comes first, and `run` is given its form.
 * @extends {Component<
 *   {label: string, symbol: IconName, class?: string, disabled?: boolean, run: (form: FormData) => Promise<unknown>,
 *    ask?: {title: string, body: View, yes: string, isDangerous?: boolean}},
 *   {isOpen?: boolean, isBusy?: boolean, error?: string}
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
      this.setState({ isOpen: true, error: explain(error) });
    }
    this.setState({ isBusy: false });
  }

  #close = () => {
    this.#dialog.current?.close();
    this.setState({ isOpen: false, error: '' });
  };

  render() {
    const [{ label, symbol, ask, disabled }, { isOpen, isBusy, error }] = [this.props, this.state];
    const press = () => (ask ? this.setState({ isOpen: true }) : this.#run(new FormData()));
    const submit = (/** @type {SubmitEvent & {currentTarget: HTMLFormElement}} */ event) => {
      event.preventDefault();
      void this.#run(new FormData(event.currentTarget));
    };
    const title = ask?.title ?? `${label} failed`;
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
        html`<dialog ref=${this.#dialog} aria-label=${title} onCancel=${this.#close}>
          <form onSubmit=${submit}>
            <h2>${title}</h2>
            ${ask?.body}<${Problem} text=${error} />
            <div class="buttons">
              <button type="button" class="button" onClick=${this.#close}>${ask ? 'Cancel' : 'Close'}</button>
              ${ask && html`<button class="button ${ask.isDangerous ? 'danger' : 'primary'}">${ask.yes}</button>`}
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
