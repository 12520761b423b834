// The files that a `changes` interrupt offers, as far as they have been read. The server has them only while it waits.

/** @import {OfferedFile} from './types.js' */
import { explain, get } from './api.js';
import { changed } from './changes.js';

const PAGE_FILES = 50;

/**
 * A patch that was cut ends with a note in brackets. A line of the file never looks so, since it begins with a sign.
 * @param {string} patch
 */
export const isCut = (patch) => /\n\[[^\n]* cut [^\n]*\n?$/.test(patch.slice(-500));

export class Offer {
  /** @type {OfferedFile[]} */
  files = [];
  /** @type {Set<string>} The files whose patch has been read on its own, and so is as whole as it can be. */
  whole = new Set();
  /** @type {string | null} The cursor of the next page. It is empty for the first, and null after the last. */
  next = '';
  isReading = false;
  error = '';
  #path;

  /** @param {string} execution */
  constructor(execution) {
    this.#path = `executions/${execution}/changes`;
  }

  /** Whether there is neither a first page nor a reason for its absence. */
  get isUnread() {
    return this.next === '' && !this.error;
  }

  readPage() {
    return this.#read({ limit: PAGE_FILES, cursor: this.next }, ({ items, next }) => {
      this.files = [...this.files, ...items];
      this.next = next;
    });
  }

  /** @param {string} path */
  readWhole(path) {
    return this.#read({ path }, ({ items }) => {
      this.files = this.files.map((file) => items.find((item) => item.path === file.path) ?? file);
      this.whole.add(path);
    });
  }

  /**
   * @param {Record<string, string | number | null>} query
   * @param {(page: {items: OfferedFile[], next: string | null}) => void} take
   */
  async #read(query, take) {
    if (this.isReading) return;
    this.isReading = true;
    changed();
    try {
      take(await get(this.#path, { query }));
      this.error = '';
    } catch (error) {
      this.error = explain(error);
    }
    this.isReading = false;
    changed();
  }
}
