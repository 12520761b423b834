// The user whom a service acts for, and the headers that say so.

import { isPlainObject, type Kind } from './arguments.js';
import { stringify } from './json.js';

/** A user to act for. If `groups` or `context` is given, the user has only that, and nothing of their own keys. */
export interface User {
  name: string;
  groups?: readonly string[] | undefined;
  /** The user's trusted context, such as the tenant. */
  context?: Readonly<Record<string, unknown>> | undefined;
}

/** An empty name must never fall back to the key's own rights, and all objects would be one user, `[object Object]`. */
export const USER: Kind = {
  expected: "a user's name, as a string of Unicode that is not empty, or { name, groups, context }",
  accepts: (value) => value === null || isName(value) || isUser(value),
};

export function nameOf(user: string | User | null | undefined): string | null {
  return typeof user === 'string' ? user : (user?.name ?? null);
}

export function userHeaders(user: string | User): Record<string, string> {
  const { name, groups, context }: User = typeof user === 'string' ? { name: user } : user;
  return {
    'X-Holdfast-User': encodeURIComponent(name),
    ...(groups && { 'X-Holdfast-Groups': groups.map(encodeURIComponent).join(',') }),
    ...(context && { 'X-Holdfast-Context': escapeToAscii(stringify(context)) }),
  };
}

function escapeToAscii(json: string): string {
  return json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

function isName(value: unknown): boolean {
  return typeof value === 'string' && value !== '' && !/\p{Surrogate}/u.test(value);
}

function isUser(value: unknown): boolean {
  if (!isPlainObject(value)) return false;
  const { name, groups = [], context = {}, ...unknown } = value;
  const hasGroups = Array.isArray(groups) && groups.every(isName);
  return isName(name) && hasGroups && isPlainObject(context) && Object.keys(unknown).length === 0;
}
