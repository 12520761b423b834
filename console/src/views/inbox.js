// Everything that waits for a decision, oldest first.

import { overview } from '../data/overview.js';
import { ago } from '../ui/format.js';
import { html } from '../ui/html.js';
import { Empty } from '../ui/parts.js';
import { link } from '../ui/route.js';
import { Decisions, pauseOf } from './decisions.js';

export function Inbox() {
  const { waiting } = overview;
  return html`<header class="head">
      <h1>Inbox</h1>
      ${waiting.length > 0 && html`<p class="hint"><kbd>J</kbd><kbd>K</kbd> move between cards</p>`}
    </header>
    <div class="page">
      <div class="column inbox">
        ${waiting.length === 0 && html`<${Empty} symbol="check" title="Nothing waits for you">Approvals and questions from all your threads appear here.<//>`}
        ${waiting.map(
          (execution) =>
            html`<section key=${pauseOf(execution)}>
              <div class="origin">
                <h2 class="title">
                  <a href=${link('threads', execution.thread_id)}
                    >${overview.titleOf(execution.thread_id) || execution.thread_id}</a
                  >
                </h2>
                <span class="muted">${execution.agent} · ${ago(execution.updated_at)}</span>
              </div>
              <${Decisions} execution=${execution} onDone=${() => overview.refresh()} />
            </section>`,
        )}
      </div>
    </div>`;
}
