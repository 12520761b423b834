// What an MCP server asks of the person: a sign-in, a visit to a page, or a form.

/** @import {FormField, Interrupt} from '../data/types.js' */
import { html } from '../ui/html.js';
import { reveal } from '../ui/text.js';

/** @typedef {NonNullable<Interrupt['form']>} ServerForm */

/** @param {Interrupt} interrupt */
export function titleOf({ kind, server }) {
  if (kind === 'authorization') return `Sign in to ${server}`;
  return kind === 'elicitation' ? `The MCP server ${server} asks` : undefined;
}

/**
 * The link names the host that it leads to, and a server's own page is shown by its whole address.
 * @param {{interrupt: Interrupt}} props
 */
export function ServerRequest({ interrupt: { kind, message = '', url = '' } }) {
  const page = /^https?:/.test(url) && URL.canParse(url) && new URL(url);
  return html`<p class="question">${reveal(message)}</p>
    ${page && kind === 'elicitation' && html`<pre class="command"><code>${page.href}</code></pre>`}
    ${
      page &&
      html`<p class="question">
        <a href=${page.href} target="_blank" rel="noopener noreferrer">
          ${kind === 'authorization' ? 'Sign in at' : 'Open'} ${page.host}
        </a>
      </p>`
    }`;
}

/**
 * @param {FormField} field
 * @returns {{const: string, title?: string}[] | undefined}
 */
function choicesOf(field) {
  if (field.type === 'boolean')
    return [
      { const: 'true', title: 'Yes' },
      { const: 'false', title: 'No' },
    ];
  const { enum: names, oneOf, anyOf } = field.items ?? field;
  return oneOf ?? anyOf ?? names?.map((name) => ({ const: name }));
}

/**
 * What a field shows. Several choices are on a line each.
 * @param {ServerForm} form
 * @param {Record<string, string>} changes
 * @param {string} name
 */
const textOf = (form, changes, name) =>
  Object.hasOwn(changes, name) ? changes[name] : [form.properties?.[name].default ?? []].flat().join('\n');

/** @param {{form: ServerForm, changes: Record<string, string>, onChange: (name: string, typed: string) => void}} props */
export function FormFields({ form, changes, onChange }) {
  return Object.entries(form.properties ?? {}).map(([name, field]) => {
    const text = textOf(form, changes, name);
    const choices = choicesOf(field);
    const isRequired = form.required?.includes(name);
    const onChoose = (/** @type {{currentTarget: HTMLSelectElement}} */ { currentTarget }) =>
      onChange(name, Array.from(currentTarget.selectedOptions, (option) => option.value).join('\n'));
    const option = (/** @type {{const: string, title?: string}} */ { const: value, title }) =>
      html`<option value=${value} selected=${text.split('\n').includes(value)}>${title ?? value}</option>`;
    const control = choices
      ? html`<select multiple=${field.type === 'array'} required=${isRequired} onChange=${onChoose}>
          ${field.type !== 'array' && html`<option value=""></option>`}${choices.map(option)}
        </select>`
      : html`<input
          type=${field.type === 'string' ? 'text' : 'number'}
          step=${field.type === 'integer' ? '1' : 'any'}
          value=${text}
          required=${isRequired}
          onInput=${(/** @type {{currentTarget: HTMLInputElement}} */ event) => onChange(name, event.currentTarget.value)}
        />`;
    const label = [field.title ?? name, field.description].filter(Boolean).join(': ');
    return html`<label class="field">${reveal(label)}${control}</label>`;
  });
}

/**
 * The form's values as JSON. An empty field is left out.
 * @param {ServerForm} form
 * @param {Record<string, string>} changes
 */
export function answerTo(form, changes) {
  const values = Object.entries(form.properties ?? {}).map(([name, { type }]) => {
    const text = textOf(form, changes, name);
    if (!text) return [name, type === 'array' && Object.hasOwn(changes, name) ? [] : undefined];
    if (type === 'array') return [name, text.split('\n')];
    return [name, type === 'string' ? text : type === 'boolean' ? text === 'true' : Number(text)];
  });
  return JSON.stringify(Object.fromEntries(values));
}
