// Asks for a key. The address stays as it is, so a shared link leads on to its page.

import { connection, explain, hasCode } from '../data/api.js';
import { signIn } from '../data/overview.js';
import { Component, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Problem } from '../ui/parts.js';

/** @extends {Component<{}, {error?: string}>} */
export class SignIn extends Component {
  componentDidMount() {
    document.getElementById('key')?.focus();
  }

  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  #submit = (event) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    signIn(String(form.get('key')).trim(), form.has('lasting')).catch((error) =>
      this.setState({
        error: hasCode(error, 'unauthorized') ? 'The server does not accept this key.' : explain(error),
      }),
    );
  };

  render() {
    return html`<main class="centred">
      <form class="sign-in" onSubmit=${this.#submit}>
        <span class="logo large">${icon('anchor')}</span>
        <h1>Sign in</h1>
        <p class="muted">${connection.key ? 'Your key is no longer accepted.' : 'This Holdfast server needs a key.'}</p>
        <label class="field"
          >API key or token<input id="key" name="key" type="password" autocomplete="current-password" required
        /></label>
        <label class="choice"><input type="checkbox" name="lasting" />Stay signed in on this device</label>
        <${Problem} text=${this.state.error} />
        <button class="button primary">Sign in</button>
      </form>
    </main>`;
  }
}
