// Markdown as nodes. HTML in it is text, an image is a link to it, and a link leads only to the web or to mail.

/** @import {MarkedToken, Token, Tokens} from 'marked' */
/** @import {View} from './html.js' */
import { Lexer } from '../../vendor/marked.js';
import { Memo, h, html } from './html.js';

const MAX_LENGTH = 100_000;
const MAX_DEPTH = 32;
/** @type {Record<string, string>} */
const ENTITIES = { amp: '&', lt: '<', gt: '>', quot: '"', apos: "'", nbsp: '\u00a0', '#39': "'" };

/** @param {{text: string}} props */
export const Markdown = ({ text }) =>
  html`<${Memo} on=${[text]} draw=${() => html`<div class="markdown">${parse(text)}</div>`} />`;

/** @param {string} text */
function parse(text) {
  try {
    if (text.length <= MAX_LENGTH) return nodes(Lexer.lex(text, { gfm: true, breaks: true }), 0);
  } catch {
    // It is nested deeper than the lexer's stack.
  }
  return html`<p class="plain">${text}</p>`;
}

/**
 * @param {Token[]} tokens
 * @param {number} depth
 * @returns {View}
 */
const nodes = (tokens, depth) =>
  tokens.map((token) => (depth > MAX_DEPTH ? token.raw : node(/** @type {MarkedToken} */ (token), depth + 1)));

/**
 * @param {MarkedToken} token
 * @param {number} depth
 * @returns {View}
 */
function node(token, depth) {
  const inner = 'tokens' in token && token.tokens ? nodes(token.tokens, depth) : null;
  switch (token.type) {
    case 'space':
    case 'def':
      return null;
    case 'text':
      return inner ?? token.text.replace(/&(amp|lt|gt|quot|apos|nbsp|#39);/g, (_, name) => ENTITIES[name]);
    case 'escape':
      return token.text;
    case 'paragraph':
      return h('p', null, inner);
    case 'heading':
      return h(token.depth <= 2 ? 'h3' : 'h4', null, inner);
    case 'blockquote':
    case 'strong':
    case 'em':
    case 'del':
    case 'br':
    case 'hr':
      return h(token.type, null, inner);
    case 'codespan':
      return h('code', null, token.text);
    case 'code':
      return html`<pre tabindex="0"><code>${token.text}</code></pre>`;
    case 'list': {
      const items = token.items.map((item) => h('li', null, nodes(item.tokens, depth)));
      return token.ordered
        ? html`<ol start=${token.start}>
            ${items}
          </ol>`
        : h('ul', null, items);
    }
    case 'checkbox':
      return token.checked ? '☑ ' : '☐ ';
    case 'link':
      return anchor(token.href, inner);
    case 'image':
      return anchor(token.href, `Image: ${token.text || token.href}`);
    case 'table':
      return table(token, depth);
    case 'html':
      return token.block ? html`<p class="plain">${token.raw.trimEnd()}</p>` : token.raw;
    default:
      return token.raw;
  }
}

/**
 * @param {string} href
 * @param {View} label
 */
const anchor = (href, label) =>
  /^(https?:\/\/|mailto:)/i.test(href)
    ? html`<a href=${href} title=${href} target="_blank" rel="noopener noreferrer">${label}</a>`
    : label;

/**
 * @param {Tokens.Table} token
 * @param {number} depth
 */
function table({ header, rows }, depth) {
  const row = (/** @type {Tokens.TableCell[]} */ cells) =>
    h('tr', null, ...cells.map((it) => h(it.header ? 'th' : 'td', { class: it.align }, nodes(it.tokens, depth))));
  return html`<div class="table" tabindex="0">
    <table>
      <thead>
        ${row(header)}
      </thead>
      <tbody>
        ${rows.map(row)}
      </tbody>
    </table>
  </div>`;
}
