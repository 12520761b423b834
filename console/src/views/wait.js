// The wait before a model that has failed is asked again.

/** @import {Wait} from '../data/types.js' */
import { Component, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';

/** @extends {Component<{wait: Wait}>} */
export class ModelWait extends Component {
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #timer;

  componentDidMount() {
    this.#timer = setInterval(() => this.forceUpdate(), 1000);
  }

  componentWillUnmount() {
    clearInterval(this.#timer);
  }

  render() {
    const { reason, delay_ms: delay, retry_at: end } = this.props.wait;
    // The browser's clock may be behind the server's.
    const seconds = Math.round(Math.min(Date.parse(end) - Date.now(), delay) / 1000);
    const left = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
    const text = `Asking the model again${seconds > 0 ? ` in ${left}` : ''}: ${reason}`;
    return html`<p class="note warn">${icon(seconds > 0 ? 'clock' : 'spinner')}<span>${text}</span></p>`;
  }
}
