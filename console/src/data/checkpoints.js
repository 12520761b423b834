// What changed between two checkpoints, and forking from one.

/** @import {FileDiff} from './types.js' */
import { get, hasCode, post, randomId, threadPath } from './api.js';
import { load, save } from './saved.js';

export const MAX_FILES = 100;

/** @typedef {{files: FileDiff[], isCut: boolean, ignoredPaths: string[], unrecordedMounts: string[]}} Changes */

/**
 * The first files that differ, without ignored ones. Those in `/tmp` come last, since programs keep their caches there.
 * @param {string} thread
 * @param {{from: string, to?: string}} span
 * @returns {Promise<Changes>}
 */
export async function readChanges(thread, span) {
  /** @type {Map<string, FileDiff>} */
  const byPath = new Map();
  /** @type {string[]} */
  let unrecordedMounts = [];
  /** @type {Set<string>} */
  const ignoredPaths = new Set();
  for (const path of [undefined, '/tmp']) {
    for (let cursor = /** @type {string | null} */ (''); cursor !== null && byPath.size <= MAX_FILES;) {
      /** @type {{items: FileDiff[], next: string | null, ignored_paths: string[], unrecorded_mounts: string[]}} */
      const page = await get(`${threadPath(thread)}/diff`, {
        query: { ...span, path, ignored: 'false', cursor, limit: MAX_FILES + 1 },
      });
      for (const ignored of page.ignored_paths) ignoredPaths.add(ignored);
      for (const file of page.items) byPath.set(file.path, file);
      unrecordedMounts = page.unrecorded_mounts;
      cursor = page.next;
    }
  }
  const files = [...byPath.values()].slice(0, MAX_FILES);
  return { files, isCut: byPath.size > MAX_FILES, ignoredPaths: [...ignoredPaths], unrecordedMounts };
}

/** @returns {Record<string, string>} By thread and checkpoint, the id of each fork that was asked for and not yet seen. */
const unseenForks = () => load('forks') ?? {};

/**
 * Asking again after a lost answer names the same new thread, so there is never a second one.
 * @param {string} thread
 * @param {string} checkpoint
 * @param {object} metadata
 * @returns {Promise<string>} The id of the new thread.
 */
export async function fork(thread, checkpoint, metadata) {
  const origin = `${thread} ${checkpoint}`;
  const id = unseenForks()[origin] ?? randomId();
  save('forks', { ...unseenForks(), [origin]: id });
  await post(`${threadPath(thread)}/fork`, { id, checkpoint_id: checkpoint, metadata }).catch((error) => {
    if (!hasCode(error, 'thread_exists')) throw error;
  });
  markForkSeen(id);
  return id;
}

/**
 * Once the person has seen a fork, forking from the same checkpoint is meant to make another.
 * @param {string} thread
 */
export function markForkSeen(thread) {
  const others = Object.entries(unseenForks()).filter(([, id]) => id !== thread);
  save('forks', others.length > 0 ? Object.fromEntries(others) : undefined);
}
