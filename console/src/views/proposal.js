// What a call would do. Every argument is in reach, no line runs out of view, and no character is invisible.

/** @import {Args, Interrupt} from '../data/types.js' */
import { spell } from '../ui/format.js';
import { html } from '../ui/html.js';
import { Fold } from '../ui/parts.js';
import { Diff, reveal } from '../ui/text.js';
import { ServerRequest } from './server-request.js';

/** @param {{args: Args}} props */
export function Arguments({ args }) {
  const entries = Object.entries(args);
  const row = (/** @type {[string, unknown]} */ [name, value]) =>
    html`<dt>${reveal(name)}</dt>
      <dd>${reveal(spell(value))}</dd>`;
  return entries.length > 0 && html`<dl class="arguments">${entries.map(row)}</dl>`;
}

/** @param {{name: string, args: Args}} props */
export function Invocation({ name, args }) {
  const { command, ...rest } = args;
  if (name !== 'execute' || typeof command !== 'string') return html`<${Arguments} args=${args} />`;
  return html`<pre class="command"><code>${reveal(command)}</code></pre>
    <${Arguments} args=${rest} />`;
}

/** @param {{interrupt: Interrupt}} props */
export function Proposal({ interrupt }) {
  const { kind, name, args, preview, server } = interrupt;
  if (server) return html`<${ServerRequest} interrupt=${interrupt} />`;
  if (kind === 'question') return html`<p class="question">${reveal(spell(args.question))}</p>`;
  if (!preview) return html`<${Invocation} name=${name} args=${args} />`;
  return html`<${Diff} patch=${preview} />
    <${Fold} class="more" summary="Arguments" draw=${() => html`<${Arguments} args=${args} />`} />`;
}
