// From the fields of an edit to a call's arguments. Whatever the person did not change stays exactly as it was.

/** @import {Args} from './types.js' */
import '../../vendor/diff.js';
import { hasOversizedInteger, parse } from './json.js';

// The library's only single-file build defines a global.
const { diffArrays } = /** @type {typeof import('diff')} */ (Reflect.get(globalThis, 'Diff'));

const LINE_END = /\r\n|\r|\n/g;

/**
 * The text as a text field holds it, with line feeds only.
 * @param {string} text
 */
export const withLineFeeds = (text) => text.replace(LINE_END, '\n');

/**
 * Puts back the line ends that a text field has dropped. An untouched line gets its own, a changed line gets that of
 * the line which it replaces, and a new line gets that of the line before it.
 * @param {string} original
 * @param {string} typed
 */
export function restoreLineEnds(original, typed) {
  const ends = original.match(LINE_END) ?? [];
  if (new Set(ends).size <= 1) return typed.replaceAll('\n', ends[0] ?? '\n');

  /** @type {string[]} One for each typed line. */
  const restored = [];
  /** @type {string[]} Those of the lines that were removed since the last untouched line. */
  let freed = [];
  let position = 0;
  const lines = typed.split('\n');
  for (const { added, removed, count } of diffArrays(original.split(LINE_END), lines)) {
    const available = added ? freed : ends.slice(position, position + count);
    if (!added) position += count;
    freed = removed ? available : [];
    if (removed) continue;
    for (let at = 0; at < count; at += 1) restored.push(available[at] ?? restored.at(-1) ?? ends[0]);
  }
  return lines.map((line, at) => (at < lines.length - 1 ? line + restored[at] : line)).join('');
}

/**
 * The arguments, with those that were changed. One that was not text is read as JSON.
 * @param {Args} args
 * @param {Record<string, string>} changes What each changed field holds, by the argument's name.
 * @returns {Args}
 * @throws {SyntaxError} If a field's content cannot be sent as it stands.
 */
export function editedArguments(args, changes) {
  const entries = Object.entries(args).map(([name, value]) => {
    if (!Object.hasOwn(changes, name)) return [name, value];
    return [name, typeof value === 'string' ? restoreLineEnds(value, changes[name]) : parseField(name, changes[name])];
  });
  return Object.fromEntries(entries);
}

/**
 * @param {string} name
 * @param {string} json
 */
function parseField(name, json) {
  if (hasOversizedInteger(json))
    throw new SyntaxError(`${name} has an integer of over 64 bits, which would be rounded`);
  try {
    return parse(json);
  } catch {
    throw new SyntaxError(`${name} must be JSON`);
  }
}
