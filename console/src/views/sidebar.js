// The way to every view, and the threads with their status.

import { changed } from '../data/changes.js';
import { overview, signOut } from '../data/overview.js';
import { pauses } from '../data/pauses.js';
import { load, save } from '../data/saved.js';
import { ago } from '../ui/format.js';
import { html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Status } from '../ui/parts.js';
import { link } from '../ui/route.js';

const THEMES = ['system', 'light', 'dark'];
const { dataset } = document.documentElement;
dataset.theme = load('theme', localStorage) ?? 'system';

function nextTheme() {
  dataset.theme = THEMES[(THEMES.indexOf(dataset.theme ?? '') + 1) % THEMES.length];
  save('theme', dataset.theme, localStorage);
  changed();
}

/** @param {{route: string[], onLeave: () => void}} props */
export function Sidebar({ route: [name, id], onLeave }) {
  const { threads, waiting, user } = overview;
  const current = (/** @type {boolean} */ isIt) => (isIt ? 'page' : undefined);
  const onClick = (/** @type {Event} */ { target }) => target instanceof Element && target.closest('a') && onLeave();
  return html`<div class="sidebar" onClick=${onClick}>
    <p class="brand"><span class="logo">${icon('anchor')}</span>Holdfast</p>
    <a class="place" href=${link()} aria-current=${current(!name)}>${icon('plus')}New thread</a>
    <a class="place" href=${link('inbox')} aria-current=${current(name === 'inbox')}>
      ${icon('inbox')}Inbox${pauses.hasNotice && html`<span class="tag bad">notice</span>`}
      ${waiting.length > 0 && html`<span class="count">${waiting.length}</span>`}
    </a>
    <a class="place" href=${link('agents')} aria-current=${current(name === 'agents')}>${icon('agent')}Agents</a>
    <p class="caption" id="threads">Threads</p>
    <ul class="threads" aria-labelledby="threads">
      ${threads.map(
        (thread) =>
          html`<li key=${thread.id}>
            <a href=${link('threads', thread.id)} aria-current=${current(name === 'threads' && id === thread.id)}>
              <span class="title">${overview.titleOf(thread.id, thread) || 'Untitled'}</span>
              <span class="facts"><${Status} status=${thread.status} /><span>${ago(thread.updated_at)}</span></span>
            </a>
          </li>`,
      )}
      ${threads.length === 0 && html`<li class="none">None yet</li>`}
      ${overview.hasMore && html`<li><button class="button quiet" onClick=${() => overview.showMore()}>Show older threads</button></li>`}
    </ul>
    <div class="account">
      <span class="title">${user ?? 'Local user'}</span>
      <button class="button bare" title="Theme: ${dataset.theme}" onClick=${nextTheme}>
        ${icon('half')}<span>Theme: ${dataset.theme}</span>
      </button>
      ${user && html`<button class="button bare" title="Sign out" onClick=${signOut}>${icon('leave')}<span>Sign out</span></button>`}
    </div>
  </div>`;
}
