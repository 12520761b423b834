// A new thread: the agent, and the first message.

import { contentOf, draftOf } from '../data/draft.js';
import { overview } from '../data/overview.js';
import { html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { count } from '../ui/format.js';
import { go, here, link } from '../ui/route.js';
import { Composer } from './composer.js';
import { Said } from './message.js';

export function Start() {
  const draft = draftOf('');
  const { agents, waiting } = overview;
  const isSending = draft.outbox.length > 0;
  const agent = agents.find(({ name }) => name === draft.agent) ?? agents.find(({ version }) => version === null);
  if (!isSending) draft.agent = agent?.name ?? '';
  const choose = (/** @type {{currentTarget: HTMLSelectElement}} */ event) =>
    draft.update({ agent: event.currentTarget.value });
  const onSent = (/** @type {string} */ thread) => {
    overview.refresh();
    if (here().length === 0) go('threads', thread);
  };
  return html`<header class="head plain"><h1>New thread</h1></header>
    <div class="start">
      <h2>What should the agent do?</h2>
      <p class="muted">
        ${agent?.description || 'It works in a workspace of this thread, and you can watch every step.'}
      </p>
      ${draft.outbox.map((outgoing) => html`<${Said} key=${outgoing.id} content=${contentOf(outgoing)} remark="Sending…" />`)}
      <${Composer} key=${draft.thread} draft=${draft} placeholder="Describe the task" onSent=${onSent}>
        <select aria-label="Agent" value=${draft.agent} disabled=${isSending} onChange=${choose}>
          ${agents.map(({ name }) => html`<option value=${name}>${name}</option>`)}
        </select>
      <//>
      ${
        waiting.length > 0 &&
        html`<a class="nudge" href=${link('inbox')}
          >${icon('inbox')}${count(waiting.length, 'thread')} waiting for you${icon('chevron')}</a
        >`
      }
    </div>`;
}
