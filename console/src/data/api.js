// Requests to the public API. The key travels in a header and nowhere else.

import { changed } from './changes.js';
import { parse, stringify } from './json.js';
import { load, save } from './saved.js';

// From this file's address, so that a prefix before the router is kept.
const ROOT = new URL('../../../api/v1/', import.meta.url);

export const connection = {
  /** @type {string | undefined} */
  key: load('key') ?? load('key', localStorage),
  needsKey: false,
  isDown: false,
};

/**
 * @param {string | undefined} key
 * @param {boolean} lasting Whether other tabs and later visits have it too.
 */
export function keepKey(key, lasting) {
  connection.key = key;
  save('key', lasting ? undefined : key);
  save('key', lasting ? key : undefined, localStorage);
}

export class ApiError extends Error {
  /**
   * @param {number} status 0 where there was no answer.
   * @param {string} code
   * @param {string} detail
   */
  constructor(status, code, detail) {
    super(detail.charAt(0).toUpperCase() + detail.slice(1));
    this.status = status;
    this.code = code;
  }
}

/**
 * Whether the same request would get the same refusal again.
 * @param {unknown} error
 */
export const isFinal = (error) =>
  error instanceof ApiError && error.status >= 400 && error.status < 500 && ![401, 408, 429].includes(error.status);

/**
 * @param {unknown} error
 * @param {string} code
 */
export const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @param {boolean} isDown */
function report(isDown) {
  if (connection.isDown !== isDown) changed();
  connection.isDown = isDown;
}

/**
 * @typedef {object} Options
 * @property {string} [method]
 * @property {Record<string, string | number | null | undefined>} [query]
 * @property {Record<string, string>} [headers]
 * @property {unknown} [json]
 * @property {Blob} [body]
 * @property {AbortSignal} [signal]
 * @property {string} [key] In place of the kept one.
 */

/**
 * @param {string} path
 * @param {Options} options
 */
export async function request(path, { query = {}, json, key = connection.key, ...init } = {}) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, String(value));
  // Not `Authorization`, which a proxy in front may be using.
  const headers = { ...init.headers, ...(key && { 'X-Api-Key': key }) };
  const content = json !== undefined && {
    body: stringify(json),
    headers: { ...headers, 'Content-Type': 'application/json' },
  };
  const response = await fetch(url, { ...init, headers, cache: 'no-store', ...content }).catch((error) => {
    if (init.signal?.aborted) throw error;
    report(true);
    throw new ApiError(0, 'unreachable', 'the server cannot be reached');
  });
  report(response.status >= 502);
  if (response.ok) return response;
  if (response.status === 401 && key === connection.key) {
    connection.needsKey = true;
    changed();
  }
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.code, problem.detail ?? `the server answered ${response.status}`);
}

/**
 * @template T
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<T>}
 */
export const get = async (path, options) => parse(await (await request(path, options)).text());

/**
 * @template T
 * @param {string} path
 * @param {unknown} [json]
 * @param {Options} [options]
 * @returns {Promise<T>}
 */
export const post = (path, json, options) => get(path, { method: 'POST', json, ...options });

/**
 * A list's items, page after page, to its end or until there are enough.
 * @template T
 * @param {string} path
 * @param {Options['query']} [query]
 * @param {(items: T[]) => boolean} [isEnough]
 * @returns {Promise<T[]>}
 */
export async function list(path, query, isEnough = () => false) {
  /** @type {T[]} */
  const items = [];
  for (let cursor = ''; ;) {
    /** @type {{items: T[], next: string | null}} */
    const page = await get(path, { query: { limit: 1000, ...query, cursor } });
    items.push(...page.items);
    if (!page.next || isEnough(items)) return items;
    cursor = page.next;
  }
}

/** @param {string} id */
export const threadPath = (id) => `threads/${encodeURIComponent(id)}`;

/**
 * @param {string} thread
 * @param {string} path As the agent sees it.
 */
export function filePath(thread, path) {
  /** @type {string[]} */
  const names = [];
  for (const name of path.split('/')) {
    if (name === '..') names.pop();
    else if (name && name !== '.') names.push(name);
  }
  return `${threadPath(thread)}/files/${names.map(encodeURIComponent).join('/')}`;
}

// `randomUUID` is missing where the page is served over plain HTTP.
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, '0')).join('');
