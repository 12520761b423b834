// Where a message is written, and files are attached to it.

/** @import {Draft, Listener} from '../data/draft.js' */
/** @import {View} from '../ui/html.js' */
import { lastName } from '../ui/format.js';
import { Component, createRef, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Problem } from '../ui/parts.js';
import { focusCard } from './keys.js';

const hasKeyboard = () => matchMedia('(hover: hover)').matches;

/** @extends {Component<{draft: Draft, placeholder: string, onSent: (thread: string) => void, stop?: View, children?: View}>} */
export class Composer extends Component {
  /** @type {import('preact').RefObject<HTMLTextAreaElement>} */
  #field = createRef();
  /** @type {import('preact').RefObject<HTMLInputElement>} */
  #picker = createRef();

  componentDidMount() {
    const { draft } = this.props;
    if (hasKeyboard()) this.#field.current?.focus();
    draft.listener = this.#listener;
    void draft.flush();
  }

  componentWillUnmount() {
    // A new thread's draft goes on in the thread's own composer.
    if (this.props.draft.listener === this.#listener) this.props.draft.listener = undefined;
  }

  /** @type {Listener} */
  #listener = {
    onSent: (thread) => this.props.onSent(thread),
    // The next key may come before the page is drawn again, and must not find the old text in the field.
    onTextReplaced: (text) => {
      if (this.#field.current) this.#field.current.value = text;
    },
  };

  /** @param {Event} event */
  #send = (event) => {
    event.preventDefault();
    this.props.draft.send();
    if (hasKeyboard()) this.#field.current?.focus();
  };

  /** @param {KeyboardEvent} event */
  #onKey = (event) => {
    if (event.isComposing) return;
    if (event.key === 'Enter' && !event.shiftKey && hasKeyboard()) this.#send(event);
    if (event.key === 'Escape') focusCard(1);
  };

  /**
   * @param {Event} event
   * @param {FileList | null | undefined} files
   */
  #attach(event, files) {
    if (!files?.length) return;
    event.preventDefault();
    void this.props.draft.attach([...files]);
  }

  /** @param {Event & {currentTarget: HTMLInputElement}} event */
  #onPick = (event) => {
    this.#attach(event, event.currentTarget.files);
    event.currentTarget.value = '';
  };

  render() {
    const { draft, placeholder, stop, children } = this.props;
    const isSending = draft.outbox.length > 0;
    return html`<div
      class="composer"
      onDragOver=${(/** @type {DragEvent} */ event) => event.dataTransfer?.types.includes('Files') && event.preventDefault()}
      onDrop=${(/** @type {DragEvent} */ event) => this.#attach(event, event.dataTransfer?.files)}
    >
      <${Problem} text=${draft.error} />
      ${
        draft.files.length > 0 &&
        html`<ul class="attachments" aria-label="Attachments">
          ${draft.files.map(
            (path) =>
              html`<li key=${path}>
                ${icon('file')}<span class="title">${lastName(path)}</span>
                <button class="button bare" onClick=${() => draft.detach(path)}>
                  ${icon('close')}<span>Remove ${lastName(path)}</span>
                </button>
              </li>`,
          )}
        </ul>`
      }
      <textarea
        ref=${this.#field}
        aria-label="Message"
        placeholder=${placeholder}
        value=${draft.text}
        onInput=${(/** @type {{currentTarget: HTMLTextAreaElement}} */ event) => draft.update({ text: event.currentTarget.value })}
        onKeyDown=${this.#onKey}
        onPaste=${(/** @type {ClipboardEvent} */ event) =>
          event.clipboardData?.types.includes('text/plain') || this.#attach(event, event.clipboardData?.files)}
      />
      <div class="controls">
        <input ref=${this.#picker} type="file" multiple hidden onChange=${this.#onPick} />
        <button class="button bare" title="Attach files" onClick=${() => this.#picker.current?.click()}>
          ${icon(draft.uploads > 0 ? 'spinner' : 'attach')}<span>Attach files</span>
        </button>
        ${children}
        <span class="spacer" />
        ${stop}
        <button class="button bare primary" title="Send" disabled=${!draft.canSend} onClick=${this.#send}>
          ${icon(isSending ? 'spinner' : 'send')}<span>Send</span>
        </button>
      </div>
    </div>`;
  }
}
