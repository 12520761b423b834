// What each agent has: its model and sandbox, its skills with their warnings, and its tools.

/** @import {Agent, Skills, Tool} from '../data/types.js' */
import { get, list } from '../data/api.js';
import { overview } from '../data/overview.js';
import { html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Empty, Load } from '../ui/parts.js';
import { link } from '../ui/route.js';

/** @param {{name?: string}} props */
export function Agents({ name }) {
  const { agents } = overview;
  const agent = name ? agents.find((it) => it.name === name) : agents[0];
  return html`<header class="head tabbed">
      <h1>Agents</h1>
      <nav class="tabs" aria-label="Agents">
        ${agents.map((it) => html`<a href=${link('agents', it.name)} aria-current=${it === agent ? 'page' : undefined}>${it.name}</a>`)}
      </nav>
    </header>
    <div class="page" tabindex="0">
      <div class="column profile">
        ${agent ? profile(agent) : html`<${Empty} symbol="agent" title="There is no such agent" />`}
      </div>
    </div>`;
}

/** @param {string} text */
const warning = (text) => html`<p class="note warn">${icon('alert')}<span>${text}</span></p>`;

/** @param {Agent} agent */
function profile({ name, description, model, sandbox, subagents, hooks = [], version, use, error }) {
  const path = `agents/${encodeURIComponent(name)}`;
  return html`${description && html`<p class="lead">${description}</p>`}
    <dl class="figures">
      <div>
        <dt>Model</dt>
        <dd>${model}</dd>
      </div>
      <div>
        <dt>Sandbox</dt>
        <dd>${sandbox.shell ? sandbox.isolation : 'No shell'}</dd>
      </div>
      <div>
        <dt>Subagents</dt>
        <dd>${subagents.join(', ') || 'None'}</dd>
      </div>
      <div>
        <dt>Hooks</dt>
        <dd>${hooks.map(({ point, kind }) => `${point} (${kind})`).join(', ') || 'None'}</dd>
      </div>
      ${
        version !== null &&
        html`<div>
          <dt>Version</dt>
          <dd>${version}, from ${use}</dd>
        </div>`
      }
    </dl>
    ${error && warning(error)} ${sandbox.notes.map(warning)}
    <h2>Skills</h2>
    <${Load} name=${name} read=${() => get(`${path}/skills`)} draw=${skills} />
    <h2>Tools</h2>
    <${Load} name=${name} read=${() => list(`${path}/tools`)} draw=${tools} />`;
}

/** @param {Skills} skills */
const skills = ({ items, warnings }) =>
  html`${warnings.map(({ path, message }) => warning(`${path}: ${message}`))}
    <ul class="entries">
      ${items.map(
        ({ name, description, path }) =>
          html`<li>
            <code title=${path}>${name}</code>
            <p>${description}</p>
          </li>`,
      )}
      ${items.length === 0 && html`<li class="muted">None</li>`}
    </ul>`;

/** @param {Tool[]} tools */
const tools = (tools) =>
  html`<ul class="entries">
    ${tools.map(
      ({ name, description, approval, attached, available, lacking }) =>
        html`<li>
          <div>
            <code>${name}</code>
            ${approval && html`<span class="tag warn">asks first</span>`}${!attached && html`<span class="tag">on demand</span>`}
            ${!available && html`<span class="tag bad">unavailable</span>`}
          </div>
          <p>
            ${description.split(/(?<=\.)\s/)[0]}${lacking.map((reason) => html`<span class="bad">${reason}</span>`)}
          </p>
        </li>`,
    )}
  </ul>`;
