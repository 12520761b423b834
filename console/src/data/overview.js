// What every view shows: the user, the agents, the threads, and all that waits for a decision.

/** @import {Agent, Execution, Message, PausedExecution, Thread} from './types.js' */
import { connection, explain, get, keepKey, list, threadPath } from './api.js';
import { changed } from './changes.js';
import { pauses } from './pauses.js';
import { decidableOf, readReviews } from './reviews.js';
import { forgetAll, load, onWithdrawn, save } from './saved.js';
import { Poller } from './time.js';
import { firstWords, textOf } from './words.js';

const PAGE = 50;

class Overview {
  isReady = false;
  error = '';
  /** @type {string | null} */
  user = null;
  /** @type {Agent[]} */
  agents = [];
  /** @type {Thread[]} */
  threads = [];
  hasMore = false;
  /** @type {PausedExecution[]} Those in which this user has something to decide. */
  waiting = [];

  #wanted = PAGE;
  /** @type {Map<string, string>} Each thread's first words. */
  #openings = new Map();
  #poller = new Poller();

  start() {
    // Signing out in one tab does so in all that share its key.
    onWithdrawn('key', (key) => key === connection.key && location.reload());
    void this.#poller.run(() => this.#read(), new AbortController().signal);
  }

  refresh() {
    this.#poller.soon();
  }

  showMore() {
    this.#wanted += PAGE;
    this.refresh();
  }

  /**
   * @param {string} id
   * @param {Thread | undefined} thread
   */
  titleOf(id, thread = this.threads.find((it) => it.id === id)) {
    const title = thread?.metadata.title;
    return (typeof title === 'string' && title) || this.#openings.get(id) || '';
  }

  async #read() {
    if (connection.needsKey) return;
    try {
      if (!this.isReady) {
        this.user = /** @type {{user: string | null}} */ (await get('me')).user;
        // Drafts outlast a key that has expired, but not a change of user.
        if ((load('user') ?? null) !== this.user) forgetAll('key');
        save('user', this.user);
        this.agents = await list('agents');
        pauses.restore();
      }
      const wanted = this.#wanted;
      const askedAt = performance.now();
      /** @type {[Thread[], Execution[], PausedExecution[]]} */
      const [threads, waiting, reviews] = await Promise.all([
        list('threads', { limit: Math.min(wanted + 1, 1000) }, (items) => items.length > wanted),
        list('executions', { status: 'interrupted' }),
        this.user === null ? [] : readReviews(),
      ]);
      Object.assign(this, { threads: threads.slice(0, wanted), hasMore: threads.length > wanted, isReady: true });
      const paused = [...waiting.reverse(), ...reviews];
      this.waiting = paused.filter((execution) => decidableOf(execution).length > 0);
      pauses.reconcile(paused, askedAt);
      changed();
      await this.#readOpenings([...this.threads.map(({ id }) => id), ...waiting.map((it) => it.thread_id)]);
    } catch (error) {
      this.error = explain(error);
      changed();
    }
  }

  /**
   * One at a time, to leave connections free.
   * @param {string[]} threads
   */
  async #readOpenings(threads) {
    for (const id of threads) {
      const thread = this.threads.find((it) => it.id === id);
      const state = `${id} ${thread?.status} ${thread?.updated_at}`;
      if (this.titleOf(id) || this.#asked.has(state)) continue;
      /** @type {{items: Message[]}} */
      const { items } = await get(`${threadPath(id)}/messages`, { query: { limit: 1 } });
      if (items[0] || thread?.status !== 'busy') this.#asked.add(state);
      if (items[0]) this.#openings.set(id, firstWords(textOf(items[0].content)));
      changed();
    }
  }

  /** @type {Set<string>} An empty thread is asked again only once it has changed. */
  #asked = new Set();
}

export const overview = new Overview();

/**
 * The page starts anew, so that nothing of another user's stays in it.
 * @param {string} key
 * @param {boolean} lasting
 */
export async function signIn(key, lasting) {
  if (!/^[!-~]+$/.test(key)) throw new Error('A key has only ASCII letters, digits and signs, and no space');
  await get('me', { key });
  keepKey(key, lasting);
  location.reload();
}

export function signOut() {
  keepKey(undefined, false);
  forgetAll();
  location.reload();
}
