// Addresses within the console. They are all after the `#`, so a link works wherever the page is served.

/** @param {string[]} parts */
export const link = (...parts) => `#/${parts.map(encodeURIComponent).join('/')}`;

/**
 * @param {string} thread
 * @param {string} path
 */
export const fileLink = (thread, path) => link('threads', thread, 'files', ...path.split('/').filter(Boolean));

/** @param {string[]} parts */
export function go(...parts) {
  location.hash = link(...parts);
}

export function here() {
  const parts = location.hash.split('/').slice(1).filter(Boolean);
  try {
    return parts.map(decodeURIComponent);
  } catch {
    return parts;
  }
}
