// Checks the form of what a caller passes, since JavaScript has no compiler to do it.
//
// A misspelt option must not pass in silence: without `thread` or `user`, a request would go to the wrong place.

import { invalidRequest, type HoldfastError } from './errors.js';

/** A kind of value. `expected` completes the sentence "It must be ...". */
export interface Kind {
  expected: string;
  accepts(value: unknown): boolean;
}

/** The kind of each option. */
export type Kinds<Options> = Record<keyof Options, Kind>;

type MakeError = (message: string) => HoldfastError;

export const STRING: Kind = { expected: 'a string', accepts: (value) => typeof value === 'string' };
export const FUNCTION: Kind = { expected: 'a function', accepts: (value) => typeof value === 'function' };
/** A `Map` is not one, and its JSON would be empty. */
export const PLAIN_OBJECT: Kind = { expected: 'a plain object', accepts: isPlainObject };
export const SECONDS: Kind = {
  expected: 'a number of seconds, from 0',
  accepts: (value) => typeof value === 'number' && value >= 0,
};
export const SIGNAL: Kind = { expected: 'an AbortSignal', accepts: (value) => hasMethods(value, 'throwIfAborted') };
export const ADDRESS: Kind = {
  expected: 'a string or a URL',
  accepts: (value) => typeof value === 'string' || value instanceof URL,
};

export function checkValue(name: string, value: unknown, kind: Kind, makeError: MakeError = invalidRequest): void {
  if (!kind.accepts(value)) throw makeError(`${name} must be ${kind.expected}, but it is ${describe(value)}`);
}

/** Refuses an option that is unknown or of the wrong kind. One that is `undefined` counts as absent. */
export function checkOptions(
  options: unknown,
  kinds: Readonly<Record<string, Kind>>,
  makeError: MakeError = invalidRequest,
): void {
  const names = Object.keys(kinds).join(', ');
  checkValue('the options', options, { ...PLAIN_OBJECT, expected: `an object, as in { ${names} }` }, makeError);
  for (const [name, value] of Object.entries(options as object)) {
    if (!Object.hasOwn(kinds, name)) throw makeError(`${name} is no option; there are ${names}`);
    if (value !== undefined) checkValue(name, value, kinds[name]!, makeError);
  }
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  // Test runners and the REPL have an `Object` of their own, so the prototype cannot be compared with ours.
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function hasMethods(value: unknown, ...names: string[]): boolean {
  return names.every((name) => typeof (value as Record<string, unknown> | null | undefined)?.[name] === 'function');
}

/** Says what a value is, for an error. It quotes no text, which may be a secret. */
export function describe(value: unknown): string {
  if (value === null || value === undefined || typeof value === 'number') return String(value);
  if (value === '') return 'empty';
  if (typeof value !== 'object') return `a ${typeof value}`;
  if (Array.isArray(value)) return 'a list';
  return isPlainObject(value) ? 'an object' : `an instance of ${value.constructor?.name}`;
}
