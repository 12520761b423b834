// One pause of an execution. The server takes all its decisions together, so they are sent with the last.

/** @import {Decision, Execution, Interrupt} from '../data/types.js' */
import { explain, hasCode, post } from '../data/api.js';
import { load, save } from '../data/saved.js';
import { Component, createRef, html } from '../ui/html.js';
import { Problem } from '../ui/parts.js';
import { Card } from './card.js';

/**
 * Names a pause, and is the `key` of its view: no decision carries over to the next.
 * @param {Execution} execution
 */
export const pauseOf = ({ id, checkpoint_id }) => `${id}:${checkpoint_id}`;

/**
 * After the first click of a double click, another card may be under the pointer.
 * @param {MouseEvent} event
 */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof Element && event.target.closest('button'))) return;
  event.preventDefault();
  event.stopPropagation();
}

/** @typedef {Record<string, Decision | undefined>} Chosen By interrupt. */

/** @extends {Component<{execution: Execution, onDone: () => void}, {chosen: Chosen, isSent?: boolean, error?: string}>} */
export class Decisions extends Component {
  #name = `decisions:${pauseOf(this.props.execution)}`;
  /** @type {import('preact').RefObject<HTMLElement>} */
  #root = createRef();
  /** @type {{chosen: Chosen, isSent?: boolean, error?: string}} */
  state = { chosen: load(this.#name) ?? {} };

  /** @param {Chosen} more */
  async #choose(more) {
    if (this.state.isSent) return;
    const [{ execution, onDone }, before] = [this.props, this.state.chosen];
    const chosen = { ...before, ...more };
    const open = execution.interrupts.findIndex(({ id }) => !chosen[id]);
    this.setState({ chosen, isSent: open < 0, error: '' });
    if (open >= 0) {
      save(this.#name, chosen);
      /** @type {NodeListOf<HTMLElement> | undefined} */ (this.#root.current?.querySelectorAll('.card'))?.[
        open
      ].focus();
      return;
    }
    try {
      await post(`executions/${execution.id}/resume`, { decisions: chosen });
      save(this.#name, undefined);
      for (const { id } of execution.interrupts) save(`${this.#name}:${id}`, undefined);
    } catch (error) {
      const text = hasCode(error, 'not_interrupted') ? 'This has been decided elsewhere.' : explain(error);
      this.setState({ chosen: before, isSent: false, error: text });
    }
    onDone();
  }

  render() {
    const [{ interrupts }, { chosen, isSent, error }] = [this.props.execution, this.state];
    const open = interrupts.filter(({ id }) => !chosen[id]);
    const canApprove = (/** @type {Interrupt} */ it) => it.allowed_decisions.includes('approve');
    const approveAll = () =>
      this.#choose(Object.fromEntries(open.filter(canApprove).map(({ id }) => [id, { type: 'approve' }])));
    const hasAll = interrupts.length > 1 && open.some(canApprove);
    return html`<div class="decisions" ref=${this.#root} onClickCapture=${ignoreSecondClick}>
      ${interrupts.map(
        (interrupt) =>
          html`<${Card}
            key=${interrupt.id}
            name="${this.#name}:${interrupt.id}"
            interrupt=${interrupt}
            decision=${chosen[interrupt.id]}
            isSent=${isSent}
            onDecide=${(/** @type {Decision | undefined} */ decision) => this.#choose({ [interrupt.id]: decision })}
            onApproveAll=${approveAll}
          />`,
      )}
      <${Problem} text=${error} />
      ${
        interrupts.length > 1 &&
        html`<div class="together">
          <span role="status"
            >${interrupts.length - open.length} of ${interrupts.length} decided. Nothing runs until all are.</span
          >
          ${
            hasAll &&
            html`<button class="button" aria-keyshortcuts="Shift+A" onClick=${approveAll}>
              ${open.length === interrupts.length ? 'Approve all' : 'Approve the rest'}<kbd aria-hidden="true">⇧A</kbd>
            </button>`
          }
        </div>`
      }
    </div>`;
  }
}
