// A thread's files. An agent wrote them, so the browser gets one as a raster image, as text or as a download, and in
// no type that it could run.

/** @import {FileInfo} from './types.js' */
import { filePath, list, request } from './api.js';

const MAX_PREVIEW_BYTES = 10 << 20;
const MAX_ENTRIES = 2000;
const KEPT_FOR_DOWNLOAD_MS = 60_000;

/** @type {[string, RegExp][]} By their first bytes, in hex. */
const RASTERS = [
  ['image/png', /^89504e470d0a1a0a/],
  ['image/jpeg', /^ffd8ff/],
  ['image/gif', /^474946383[79]61/],
  ['image/webp', /^52494646.{8}57454250/],
];

/** @param {Uint8Array<ArrayBuffer>} bytes */
export function asImage(bytes) {
  const start = Array.from(bytes.subarray(0, 12), (byte) => byte.toString(16).padStart(2, '0')).join('');
  const type = RASTERS.find(([, signature]) => signature.test(start))?.[0];
  return type ? new Blob([bytes], { type }) : undefined;
}

/**
 * @typedef {{path: string, size: number, image?: Blob, text?: string}} Preview
 * @typedef {{folder: string, entries: FileInfo[], isCut: boolean, file?: Preview}} Place
 */

/**
 * A folder, or a file with the folder that it is in.
 * @param {string} thread
 * @param {string} path
 * @returns {Promise<Place>}
 */
export async function open(thread, path) {
  const response = await request(filePath(thread, path));
  const isFile = response.headers.has('Content-Disposition');
  const file = isFile ? await preview(path, response) : await response.body?.cancel().then(() => undefined);
  const folder = isFile ? path.slice(0, path.lastIndexOf('/')) : path;
  /** @type {FileInfo[]} */
  const entries = await list(filePath(thread, folder), {}, (items) => items.length > MAX_ENTRIES);
  const shown = entries.slice(0, MAX_ENTRIES).sort((a, b) => Number(b.kind === 'folder') - Number(a.kind === 'folder'));
  return { folder, entries: shown, isCut: entries.length > MAX_ENTRIES, file };
}

/**
 * @param {string} path
 * @param {Response} response
 * @returns {Promise<Preview>}
 */
async function preview(path, response) {
  const size = Number(response.headers.get('Content-Length'));
  if (size > MAX_PREVIEW_BYTES) {
    await response.body?.cancel();
    return { path, size };
  }
  const bytes = new Uint8Array(await response.arrayBuffer());
  const image = asImage(bytes);
  const isText = !image && !bytes.subarray(0, 8192).includes(0);
  return { path, size: bytes.length, image, text: isText ? new TextDecoder().decode(bytes) : undefined };
}

/**
 * @param {string} path A route of the API.
 * @param {string} name
 * @param {Record<string, string>} [query]
 */
export async function download(path, name, query) {
  const content = await (await request(path, { query })).blob();
  const href = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_FOR_DOWNLOAD_MS);
}
