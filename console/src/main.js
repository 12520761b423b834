// The console: the frame around every view, and which view an address leads to.

import { connection } from './data/api.js';
import { onChange } from './data/changes.js';
import { overview } from './data/overview.js';
import { pauses } from './data/pauses.js';
import { Component, html, render } from './ui/html.js';
import { icon } from './ui/icons.js';
import { Empty, Loading, Problem } from './ui/parts.js';
import { here } from './ui/route.js';
import { Agents } from './views/agents.js';
import { Inbox } from './views/inbox.js';
import { listenToKeys } from './views/keys.js';
import { Sidebar } from './views/sidebar.js';
import { SignIn } from './views/sign-in.js';
import { Start } from './views/start.js';
import { ThreadView } from './views/thread.js';

/** @param {string[]} route */
function view([name, id, ...rest]) {
  if (!name) return html`<${Start} />`;
  if (name === 'inbox') return html`<${Inbox} />`;
  if (name === 'agents') return html`<${Agents} name=${id} />`;
  if (name === 'threads' && id) return html`<${ThreadView} key=${id} id=${id} route=${rest} />`;
  return html`<header class="head"><h1>Not found</h1></header>
    <${Empty} symbol="search" title="There is no such page">Choose a thread, or start a new one.<//>`;
}

/** @extends {Component<{}, {isMenuOpen?: boolean}>} */
class App extends Component {
  componentDidMount() {
    onChange(() => this.forceUpdate());
    addEventListener('hashchange', () => this.setState({ isMenuOpen: false }));
    addEventListener('keydown', (event) => {
      if (event.key === 'Escape') this.setState({ isMenuOpen: false });
    });
    listenToKeys();
    overview.start();
  }

  componentDidUpdate() {
    const waiting = overview.waiting.length > 0 ? `(${overview.waiting.length}) ` : '';
    const title = waiting + [document.querySelector('h1')?.textContent, 'Holdfast'].filter(Boolean).join(' · ');
    if (document.title !== title) document.title = title;
  }

  render() {
    if (connection.needsKey) return html`<${SignIn} />`;
    if (!overview.isReady) {
      return html`<main class="centred">
        ${overview.error ? html`<${Problem} text=${overview.error} />` : html`<${Loading} />`}
      </main>`;
    }
    const [route, isMenuOpen] = [here(), this.state.isMenuOpen ?? false];
    const toggle = () => this.setState({ isMenuOpen: !isMenuOpen });
    return html`<div class="shell ${isMenuOpen ? 'menu-open' : ''}">
      <nav aria-label="Main">
        <button class="button skip" onClick=${() => document.querySelector('main')?.focus()}>
          Skip to the content
        </button>
        <button
          class="button bare menu ${overview.waiting.length > 0 || pauses.hasNotice ? 'flagged' : ''}"
          aria-expanded=${isMenuOpen}
          onClick=${toggle}
        >
          ${icon(isMenuOpen ? 'close' : 'menu')}<span>Menu</span>
        </button>
        <${Sidebar} route=${route} onLeave=${() => this.setState({ isMenuOpen: false })} />
        <div class="scrim" onClick=${toggle} />
      </nav>
      <main tabindex="-1" inert=${isMenuOpen}>
        <div role="status">
          ${connection.isDown && html`<p class="offline">${icon('spinner')}Reconnecting. Nothing is lost.</p>`}
        </div>
        ${view(route)}
      </main>
    </div>`;
  }
}

render(html`<${App} />`, document.body);
