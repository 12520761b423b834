// Everything that waits for a decision, oldest first. While the inbox is open, a new pause goes last, and one that has
// ended keeps its place for as long as removing it would move another.

/** @import {Pause} from '../data/pauses.js' */
import { overview } from '../data/overview.js';
import { pauses } from '../data/pauses.js';
import { ago } from '../ui/format.js';
import { Component, createRef, html } from '../ui/html.js';
import { Empty } from '../ui/parts.js';
import { link } from '../ui/route.js';
import { reveal } from '../ui/text.js';
import { Decisions } from './decisions.js';

export class Inbox extends Component {
  /** @type {import('preact').RefObject<HTMLElement>} */
  #scroller = createRef();
  /** @type {Pause[]} */
  #shown = [];

  #arrange() {
    const remaining = this.#shown.filter((pause) => !pause.isDismissed);
    const needed = remaining.findLastIndex((pause) => pause.isKept) + 1;
    // On a page that is scrolled, removing the last cards would pull the others down.
    const isScrolled = Boolean(this.#scroller.current?.scrollTop);
    const arrivals = pauses.kept.filter((pause) => !remaining.includes(pause) && pause.decidable.length > 0);
    const staying = isScrolled && needed > 0 ? remaining : remaining.slice(0, needed);
    this.#shown = [...staying, ...arrivals];
  }

  #clear = () => {
    this.#shown = this.#shown.filter((pause) => pause.isKept);
    this.forceUpdate();
  };

  render() {
    this.#arrange();
    const shown = this.#shown;
    return html`<header class="head">
        <h1>Inbox</h1>
        <span class="spacer" />
        ${shown.some((pause) => !pause.isKept) && html`<button class="button quiet" onClick=${this.#clear}>Clear decided</button>`}
        ${shown.length > 0 && html`<p class="hint"><kbd>J</kbd><kbd>K</kbd> move between cards</p>`}
      </header>
      <div class="page" ref=${this.#scroller}>
        <div class="column inbox">
          ${shown.length === 0 && html`<${Empty} symbol="check" title="Nothing waits for you">Approvals and questions from all your threads appear here.<//>`}
          ${shown.map(section)}
        </div>
      </div>`;
  }
}

/** @param {Pause} pause */
function section(pause) {
  const { thread_id: thread, agent, updated_at: time, asked_by: asker } = pause.execution;
  const title = asker
    ? html`Review for ${reveal(asker)}`
    : html`<a href=${link('threads', thread)}>${overview.titleOf(thread) || thread}</a>`;
  return html`<section key=${pause.name}>
    <div class="origin">
      <h2 class="title">${title}</h2>
      <span class="muted">${agent} · ${ago(time)}</span>
    </div>
    <${Decisions} pause=${pause} onDone=${() => overview.refresh()} />
  </section>`;
}
