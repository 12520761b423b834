// One pause of an execution. The server takes all its decisions together, so they are sent with the last.

/** @import {Pause} from '../data/pauses.js' */
/** @import {Decision, Interrupt} from '../data/types.js' */
import { Component, createRef, html } from '../ui/html.js';
import { Problem } from '../ui/parts.js';
import { Steady } from '../ui/steady.js';
import { Card } from './card.js';
import { isUsingKeyboard } from './keys.js';

const UNFINISHED =
  'Nothing was approved, because a card has an unfinished edit, reason or answer. Submit it, or go back.';

/** @extends {Component<{pause: Pause, onDone: () => void}>} Give it the pause's name as its `key`. */
export class Decisions extends Component {
  /** @type {import('preact').RefObject<HTMLElement>} */
  #root = createRef();

  componentDidMount() {
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    if (this.props.pause.isOvertaken) void this.props.pause.readSequel();
  }

  /** The cards that "Approve the rest" is about. What an MCP server asks for is not an approval. */
  get #approvable() {
    return this.props.pause.undecided.filter(
      (interrupt) => !interrupt.server && interrupt.allowed_decisions.includes('approve'),
    );
  }

  /** @param {Interrupt} interrupt */
  #cardOf(interrupt) {
    const at = this.props.pause.execution.interrupts.indexOf(interrupt);
    return /** @type {HTMLElement | undefined} */ (this.#root.current?.querySelectorAll('.card')[at]);
  }

  /** @param {Record<string, Decision | undefined>} decisions */
  async #choose(decisions) {
    const { pause, onDone } = this.props;
    const sending = pause.choose(decisions);
    this.forceUpdate();
    const next = pause.undecided[0];
    if (next) {
      // After a click, the next keys may be meant for the message field, and the page must not scroll.
      if (isUsingKeyboard()) this.#cardOf(next)?.focus();
      return;
    }
    await sending;
    onDone();
  }

  #approveAll = () => {
    const { pause } = this.props;
    // Such a card shows something other than what an approval would run.
    const unfinished = this.#approvable.find((interrupt) => pause.formOf(interrupt).mode);
    if (unfinished) {
      this.#cardOf(unfinished)?.querySelector('textarea')?.focus();
      pause.error = UNFINISHED;
      return this.forceUpdate();
    }
    void this.#choose(Object.fromEntries(this.#approvable.map(({ id }) => [id, { type: 'approve' }])));
  };

  render() {
    const { pause } = this.props;
    const { interrupts } = pause.execution;
    const card = (/** @type {Interrupt} */ interrupt) => (/** @type {{isNew: boolean, isHeld: boolean}} */ state) =>
      html`<${Card}
        ...${state}
        pause=${pause}
        interrupt=${interrupt}
        onDecide=${(/** @type {Decision | undefined} */ decision) => this.#choose({ [interrupt.id]: decision })}
        onApproveAll=${this.#approveAll}
      />`;
    return html`<div class="decisions" ref=${this.#root}>
      ${interrupts.map((interrupt) => html`<${Steady} key=${interrupt.id} draw=${card(interrupt)} />`)}
      ${pause.decidable.length > 1 && html`<${Steady} draw=${this.#together} />`}
      <${Problem} text=${!pause.hasEnded && pause.error} />
    </div>`;
  }

  /** @param {{isHeld: boolean}} state */
  #together = ({ isHeld }) => {
    const { pause } = this.props;
    const all = pause.decidable.length;
    const decided = all - pause.undecided.length;
    return html`<div class="together">
      <span role="status">${pause.isOpen && `${decided} of ${all} decided. Nothing runs until all are.`}</span>
      ${
        pause.isOpen &&
        this.#approvable.length > 0 &&
        html`<button class="button" aria-keyshortcuts="Shift+A" aria-disabled=${isHeld} onClick=${this.#approveAll}>
          ${decided === 0 ? 'Approve all' : 'Approve the rest'}<kbd aria-hidden="true">⇧A</kbd>
        </button>`
      }
    </div>`;
  };
}
