// What outlives a reload. It is the tab's own, unless `localStorage` is named.

import { parse, stringify } from './json.js';

const PREFIX = `holdfast:${location.pathname}:`;

/**
 * @template T
 * @param {string} name
 * @returns {T | undefined}
 */
export function load(name, storage = sessionStorage) {
  try {
    return parse(storage.getItem(PREFIX + name) ?? 'null') ?? undefined;
  } catch {
    return undefined;
  }
}

/**
 * Every value in the tab's storage whose name begins with `start`.
 * @param {string} start
 * @returns {unknown[]}
 */
export function loadAll(start) {
  const names = Object.keys(sessionStorage).filter((name) => name.startsWith(PREFIX + start));
  return names.flatMap((name) => load(name.slice(PREFIX.length)) ?? []);
}

/**
 * @param {string} name
 * @param {unknown} value Undefined removes it.
 */
export function save(name, value, storage = sessionStorage) {
  try {
    // Where the new value has no room, an older one must not come back in its place.
    storage.removeItem(PREFIX + name);
    if (value !== undefined) storage.setItem(PREFIX + name, stringify(value));
  } catch {
    // The page still has it.
  }
}

/**
 * @param {string} name In `localStorage`.
 * @param {(before: unknown) => void} listener Called when another tab removes or replaces it.
 */
export function onWithdrawn(name, listener) {
  addEventListener('storage', ({ key, oldValue }) => key === PREFIX + name && oldValue && listener(parse(oldValue)));
}

/** @param {string} [spared] */
export function forgetAll(spared) {
  const names = Object.keys(sessionStorage).filter((name) => name.startsWith(PREFIX) && name !== PREFIX + spared);
  for (const name of names) sessionStorage.removeItem(name);
}
