// Approvals for the rest of a thread: choosing one on a card, and listing and ending those that the thread has.

/** @import {Interrupt, Scope, StandingApproval} from '../data/types.js' */
import { list, request, threadPath } from '../data/api.js';
import { stringify } from '../data/json.js';
import { Component, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Action, Fold } from '../ui/parts.js';
import { reveal } from '../ui/text.js';

/** @param {{interrupt: Interrupt, scope?: Scope, isLocked: boolean, onChange: (scope: Scope) => void}} props */
export function ScopeField({ interrupt, scope, isLocked, onChange }) {
  const labels = { call: 'This same call', tool: `This tool: every call of ${interrupt.name}` };
  return html`<fieldset class="scopes" disabled=${isLocked}>
    <legend>For the rest of this thread, do not ask about</legend>
    ${interrupt.scopes?.map(
      (offered) =>
        html`<label class="choice">
          <input type="radio" name="scope" checked=${offered === scope} onChange=${() => onChange(offered)} />
          <span>${reveal(labels[offered])}</span>
        </label>`,
    )}
  </fieldset>`;
}

/**
 * It reads the list again whenever `version` differs.
 * @extends {Component<{thread: string, version: string}, {approvals: StandingApproval[]}>}
 */
export class StandingApprovals extends Component {
  /** @type {{approvals: StandingApproval[]}} */
  state = { approvals: [] };
  #turn = 0;

  get #path() {
    return `${threadPath(this.props.thread)}/approvals`;
  }

  componentDidMount() {
    void this.#read();
  }

  /** @param {{version: string}} before */
  componentDidUpdate({ version }) {
    if (version !== this.props.version) void this.#read();
  }

  /** After a failure the last list stays in view. The conversation says if the server or the thread has gone. */
  async #read() {
    const turn = ++this.#turn;
    const approvals = await list(this.#path).catch(() => this.state.approvals);
    if (turn === this.#turn) this.setState({ approvals });
  }

  /** @param {StandingApproval} approval */
  #row = ({ id, tool, scope, args, subagent_name: subagent, guarded_path: path }) => {
    const end = async () => {
      await request(`${this.#path}/${encodeURIComponent(id)}`, { method: 'DELETE' });
      await this.#read();
    };
    return html`<li key=${id}>
      <span class="label">${reveal(tool)}</span>
      ${subagent && html`<span class="tag">${subagent}</span>`}
      <span class="title ${scope === 'call' ? 'code' : ''}"
        >${scope === 'call' ? reveal(stringify(args)) : reveal(path ? `Every call on ${path}` : 'Every call')}</span
      >
      <${Action} class="quiet" symbol="close" label="Ask again" run=${end} />
    </li>`;
  };

  render() {
    const { approvals } = this.state;
    if (approvals.length === 0) return null;
    const summary = html`${icon('check')}<span class="label">Approved for this thread</span>
      <span class="title">${[...new Set(approvals.map(({ tool }) => tool))].join(', ')}</span>
      <span class="state">${approvals.length}</span>`;
    const draw = () =>
      html`<ul class="standing">
        ${approvals.map(this.#row)}
      </ul>`;
    return html`<${Fold} class="plan" summary=${summary} draw=${draw} />`;
  }
}
