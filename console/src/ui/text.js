// Text that others wrote, shown so that it cannot pass for anything else.

import { Memo, html } from './html.js';

/** Controls but for the tab and the line feed, and all that is invisible, reorders text or only looks like a space. */
const UNSEEN = /((?![\t\n ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
// eslint-disable-next-line no-control-regex
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;
const MAX_SHOWN = 200_000;

/** @param {string} text */
export const hasUnseen = (text) => UNSEEN.test(text);

/**
 * The text, with a mark in place of each character that would not be seen.
 * @param {string} text
 */
export const reveal = (text) =>
  text.split(UNSEEN).map((part, at) => {
    if (at % 2 === 0) return part;
    const code = part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0');
    return html`<mark class="unseen">U+${code}</mark>`;
  });

/**
 * A command's output or a file.
 * @param {{text: string, isLive?: boolean}} props Of a live one, the end is in view.
 */
export function Output({ text, isLive }) {
  const cut = `[${(text.length - MAX_SHOWN).toLocaleString('en')} more characters are not shown]`;
  const part = () => (isLive ? `${cut}\n${text.slice(-MAX_SHOWN)}` : `${text.slice(0, MAX_SHOWN)}\n${cut}`);
  const shown = (text.length > MAX_SHOWN ? part() : text).replace(COLOURS, '');
  return html`<div class="output ${isLive ? 'live' : ''}" tabindex="0"><pre>${shown}</pre></div>`;
}

/**
 * The server also ends a line at a lone carriage return, and the next sign follows that.
 * @param {string} patch
 */
const linesOf = (patch) => patch.replace(/\n$/, '').split(/\n|(?<=\r)(?=[-+ @])/);

/** @param {string} patch */
export const fileOf = (patch) =>
  /^--- ([^\n]*)\n\+\+\+ ([^\n]*)/
    .exec(patch)
    ?.slice(1)
    .find((name) => name !== '/dev/null');

/** @param {{patch: string}} props A unified diff. */
export const Diff = ({ patch }) => html`<${Memo} on=${[patch]} draw=${() => drawDiff(patch)} />`;

/** @param {string} patch */
function drawDiff(patch) {
  const lines = linesOf(patch);
  const hasNames = lines[0].startsWith('--- ') && lines[1]?.startsWith('+++ ');
  let [before, after] = [0, 0];
  const rows = lines.slice(hasNames ? 2 : 0).map((line, at) => {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (hunk && at === 0) return null;
    if (!hasNames || !/^[-+ ]/.test(line)) return html`<div class="line aside"><code>${reveal(line)}</code></div>`;
    const [sign, number] = [line[0], line[0] === '-' ? before : after];
    if (sign !== '+') before += 1;
    if (sign !== '-') after += 1;
    return html`<div class="line ${{ '+': 'added', '-': 'removed' }[sign] ?? ''}">
      <span class="number" aria-hidden="true">${number}</span><span class="sign">${sign}</span>
      <code>${reveal(line.slice(1))}</code>
    </div>`;
  });
  return html`<div class="diff">${rows}</div>`;
}

/** @param {{patch: string}} props */
export function DiffSize({ patch }) {
  const lines = linesOf(patch).slice(2);
  const [added, removed] = ['+', '-'].map((sign) => lines.filter((line) => line.startsWith(sign)).length);
  return LineCounts({ added, removed });
}

/** @param {{added: number, removed: number}} props */
export function LineCounts({ added, removed }) {
  return html`<span class="diff-size">
    ${added > 0 && html`<span class="good">+${added}</span>`}
    ${removed > 0 && html`<span class="bad">−${removed}</span>`}
  </span>`;
}
