// A click or a key is meant for what the person saw a moment ago. So whatever has only just appeared takes neither, and
// whatever has only just moved takes no click.

/** @import {View} from './html.js' */
import { Component, createRef, html } from './html.js';

/** Longer than it takes a person to notice a change and hold back a click. */
const SETTLING_MS = 750;

/**
 * `draw` is told whether the content is new, and whether its buttons are held, which they are if it is new or has moved.
 * @extends {Component<{draw: (state: {isNew: boolean, isHeld: boolean}) => View}>}
 */
export class Steady extends Component {
  /** @type {import('preact').RefObject<HTMLElement>} */
  #root = createRef();
  #isNew = true;
  #isHeld = true;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** @type {{top: number, layout: string} | undefined} */
  #last;
  #observer = new ResizeObserver(() => this.#measure());
  #life = new AbortController();

  get #surroundings() {
    return ['.page', '.column'].flatMap((selector) => this.#root.current?.closest(selector) ?? []);
  }

  componentDidMount() {
    this.#hold();
    for (const element of this.#surroundings) {
      this.#observer.observe(element);
      element.addEventListener('scroll', () => this.#measure(), { signal: this.#life.signal });
    }
  }

  componentWillUnmount() {
    clearTimeout(this.#timer);
    this.#observer.disconnect();
    this.#life.abort();
  }

  /** A move counts only if the layout has changed too. Otherwise the person has scrolled, and expects it. */
  #measure() {
    const top = Math.round(this.#root.current?.getBoundingClientRect().top ?? 0);
    const layout = this.#surroundings.map((element) => element.clientHeight).join();
    if (this.#last && this.#last.top !== top && this.#last.layout !== layout) this.#hold();
    this.#last = { top, layout };
  }

  #hold() {
    if (!this.#isHeld) this.forceUpdate();
    this.#isHeld = true;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#isNew = false;
      this.#isHeld = false;
      this.forceUpdate();
    }, SETTLING_MS);
  }

  /** @param {MouseEvent} event Its `detail` counts the clicks in a row, and is 0 where a key pressed the button. */
  #onClick = (event) => {
    // A button that only shows more decides nothing, so it is never held.
    if (!(event.target instanceof Element && event.target.closest('button:not(.unfolds)'))) return;
    // After the first click of a double click, another button may be under the pointer.
    const isIgnored = this.#isNew || (this.#isHeld && event.detail > 0) || event.detail > 1;
    if (!isIgnored) return;
    event.preventDefault();
    event.stopPropagation();
  };

  render() {
    return html`<div ref=${this.#root} onClickCapture=${this.#onClick}>
      ${this.props.draw({ isNew: this.#isNew, isHeld: this.#isHeld })}
    </div>`;
  }
}
