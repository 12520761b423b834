// The view layer. A value in a template becomes a text node or an attribute, and never markup.

import htm from '../../vendor/htm.js';
import { Component, h } from '../../vendor/preact.js';

export { Component, createRef, h, render } from '../../vendor/preact.js';

/** @typedef {import('preact').ComponentChildren} View */

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => View} */
export const html = htm.bind(h);

/**
 * Draws again only when something in `on` differs.
 * @extends {Component<{on: unknown[], draw: () => View}>}
 */
export class Memo extends Component {
  /** @param {{on: unknown[]}} next */
  shouldComponentUpdate({ on }) {
    return on.length !== this.props.on.length || on.some((value, at) => value !== this.props.on[at]);
  }

  render() {
    return this.props.draw();
  }
}
