// Turns what a function returned or threw into the body of a result.

import { inspect } from 'node:util';
import { ToolError, messageOf } from '../client/errors.js';

export function resultOfValue(content: unknown): string {
  try {
    return JSON.stringify({ content: content ?? null }, toPlainJson);
  } catch (cause) {
    // The model must not conclude that nothing happened, and call it again.
    throw new Error(`The function ran, but its result has no JSON form: ${messageOf(cause)}`, { cause });
  }
}

export function resultOfThrown(thrown: unknown): string {
  return JSON.stringify({ error: describeThrown(thrown).toWellFormed() });
}

function describeThrown(thrown: unknown): string {
  if (thrown instanceof ToolError && typeof thrown.message === 'string' && thrown.message) return thrown.message;
  if (thrown instanceof Error) return `${thrown.name}: ${thrown.message}`;
  return typeof thrown === 'string' && thrown ? thrown : inspect(thrown);
}

/** Left to itself, `JSON.stringify` makes `{}` of several common values, or drops them. */
function toPlainJson(this: Record<string, unknown>, key: string, value: unknown): unknown {
  // Text that was cut in the middle of a character is not Unicode, and the server would refuse it.
  if (typeof value === 'string') return value.toWellFormed();
  if (typeof value === 'bigint') return String(value);
  if (['function', 'symbol'].includes(typeof value) && key === 'content') throw new Error(`it is a ${typeof value}`);
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  // `value` has been through `toJSON`, which makes a list of numbers of a Buffer.
  const original = this[key];
  if (original instanceof Uint8Array || original instanceof ArrayBuffer || original instanceof Blob) {
    throw new Error('it holds bytes; return text, or a content part with base64');
  }
  if (value instanceof Promise || value instanceof Response || Symbol.asyncIterator in value) {
    throw new Error('it holds a promise, a response or a stream that was not awaited or read');
  }
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Error) return `${value.name}: ${value.message}`;
  return Symbol.iterator in value ? Array.from(value as Iterable<unknown>) : value;
}
