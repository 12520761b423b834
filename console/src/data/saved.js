// What outlives a reload. It is the tab's own, unless `localStorage` is named.

const PREFIX = `holdfast:${location.pathname}:`;

/**
 * @template T
 * @param {string} name
 * @returns {T | undefined}
 */
export function load(name, storage = sessionStorage) {
  try {
    return JSON.parse(storage.getItem(PREFIX + name) ?? 'null') ?? undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {string} name
 * @param {unknown} value Undefined removes it.
 */
export function save(name, value, storage = sessionStorage) {
  try {
    // Where the new value has no room, an older one must not come back in its place.
    storage.removeItem(PREFIX + name);
    if (value !== undefined) storage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    // The page still has it.
  }
}

export function forgetAll() {
  for (const name of Object.keys(sessionStorage)) if (name.startsWith(PREFIX)) sessionStorage.removeItem(name);
}
