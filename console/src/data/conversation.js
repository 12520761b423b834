// One open thread. The server's lists say what is in it and in what order. Events only show what is under way, and say
// when to read the lists again. So nothing is doubled, whatever was missed or replayed.

/** @import {Checkpoint, Execution, Message, Thread, Todo} from './types.js' */
import { Activity } from './activity.js';
import { explain, get, hasCode, isFinal, list, threadPath } from './api.js';
import { changed } from './changes.js';
import { contentOf, draftOf } from './draft.js';
import { overview } from './overview.js';
import { pauses } from './pauses.js';
import { follow } from './stream.js';
import { Poller } from './time.js';

/** @param {Execution} execution */
const hasEnded = ({ status }) => !['queued', 'running', 'interrupted'].includes(status);

export class Conversation {
  /** @type {Thread | undefined} Absent until all has been read once. */
  thread;
  /** @type {Message[]} */
  messages = [];
  /** @type {Message[]} Those that are not results. */
  spoken = [];
  /** @type {Map<string, Message>} By the id of the call. */
  results = new Map();
  /** @type {Todo[]} */
  todos = [];
  /** @type {Execution[]} Newest first. */
  executions = [];
  /** @type {Execution | undefined} The last one, if it failed or was cancelled and no rewind has left that. */
  setback;
  /** @type {Map<string, Activity>} By execution. */
  activities = new Map();
  error = '';
  /** Whether the error will not pass, as when the thread has been deleted. */
  isGone = false;

  /** @type {Set<string>} */
  #ids = new Set();
  #poller = new Poller();
  #life = new AbortController();

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    void this.#poller.run(() => this.#read(), this.#life.signal);
  }

  close() {
    this.#life.abort();
  }

  refresh() {
    this.#poller.soon();
    overview.refresh();
  }

  get active() {
    return this.executions.findLast((execution) => !hasEnded(execution));
  }

  /** The active execution's replies that the list does not have yet. */
  get unlisted() {
    const messages = this.activities.get(this.active?.id ?? '')?.main.messages ?? [];
    return messages.filter(({ id }) => !this.#ids.has(id));
  }

  /**
   * What was sent from here and has not joined the conversation. One that is still on its way has no execution.
   * @returns {{id: string, content: string, execution?: string}[]}
   */
  get unread() {
    const { sent, outbox } = draftOf(this.id);
    const outgoing = outbox.map((message) => ({ id: message.id, content: contentOf(message) }));
    return [...sent, ...outgoing].filter(({ id }) => !this.#ids.has(id));
  }

  /** It differs whenever the files or the checkpoints may. */
  get version() {
    return [this.thread?.updated_at, this.messages.at(-1)?.checkpoint_id, this.executions[0]?.checkpoint_id].join();
  }

  /**
   * Reads an execution's events, unless that has begun.
   * @param {string | undefined} execution
   */
  watch(execution) {
    if (!execution || this.activities.has(execution)) return;
    const activity = new Activity();
    this.activities.set(execution, activity);
    void follow(
      execution,
      (event) => {
        activity.apply(event);
        changed();
        if (execution !== this.active?.id) return;
        // A reply's first piece may follow steering input, which has no event.
        if (event.type.startsWith('execution_')) this.refresh();
        else if (!('offset' in event) || event.offset === 0) this.#poller.soon();
      },
      this.#life.signal,
    );
  }

  async #read() {
    try {
      /** @type {Thread} */
      const thread = await get(threadPath(this.id));
      const askedAt = performance.now();
      // In this order: an execution that is known to have ended has all its messages listed.
      const executions = await this.#readExecutions();
      const messages = await this.#readMessages();
      const isSame = messages === this.messages && executions[0]?.checkpoint_id === this.executions[0]?.checkpoint_id;
      if (!isSame) this.setback = await this.#readSetback(executions[0]);
      Object.assign(this, { thread, executions, error: '', isGone: false });
      pauses.reconcile(this.active?.status === 'interrupted' ? [this.active] : [], askedAt, this.id);
      if (messages !== this.messages) this.#index(messages);
      const outdated = executions.slice(1).filter(hasEnded);
      draftOf(this.id).settle((sent) => this.#ids.has(sent.id) || outdated.some(({ id }) => id === sent.execution));
      // The run began or ended between the two answers, so the thread's status is already out of date.
      if ((thread.status === 'idle') === Boolean(this.active)) this.refresh();
      this.watch((this.active ?? executions[0])?.id);
    } catch (error) {
      this.isGone = isFinal(error);
      if (this.isGone || !this.thread) this.error = explain(error);
      if (hasCode(error, 'not_found')) this.close();
    }
    changed();
  }

  /** Back to one that is older than all that can still change. */
  async #readExecutions() {
    const settled = this.executions.slice(this.executions.findLastIndex((it) => !hasEnded(it)) + 1);
    const isKnown = (/** @type {Execution} */ { id }) => id === settled[0]?.id;
    const query = { thread_id: this.id, limit: this.thread ? 5 : 1000 };
    const fresh = await list('executions', query, (/** @type {Execution[]} */ items) => items.some(isKnown));
    const at = fresh.findIndex(isKnown);
    return at < 0 ? fresh : [...fresh.slice(0, at), ...settled];
  }

  /** From the last known message on. If that is no longer there, the thread was rewound, and all are read again. */
  async #readMessages() {
    const [path, from] = [`${threadPath(this.id)}/messages`, this.messages.at(-1)?.checkpoint_id];
    /** @type {Message[]} */
    const tail = await list(path, { from });
    if (!from) return tail.length > 0 ? tail : this.messages;
    if (tail[0]?.checkpoint_id !== from) return /** @type {Message[]} */ (await list(path));
    const added = tail.filter((message) => message.checkpoint_id !== from);
    return added.length > 0 ? [...this.messages, ...added] : this.messages;
  }

  /** @param {Execution | undefined} last */
  async #readSetback(last) {
    if (last?.status !== 'failed' && last?.status !== 'cancelled') return undefined;
    /** @type {Checkpoint[]} */
    const checkpoints = await list(`${threadPath(this.id)}/checkpoints`);
    return checkpoints.find(({ id }) => id === last.checkpoint_id)?.abandoned ? undefined : last;
  }

  /** @param {Message[]} messages */
  #index(messages) {
    this.messages = messages;
    this.#ids = new Set(messages.map(({ id }) => id));
    this.spoken = messages.filter(({ role }) => role !== 'tool');
    this.results = new Map(messages.flatMap((it) => (it.tool_call_id ? [[it.tool_call_id, it]] : [])));
    const calls = this.spoken.flatMap((message) => message.tool_calls);
    const plan = calls.findLast(({ id, name }) => {
      const result = this.results.get(id);
      return name === 'write_todos' && result?.status === 'ok' && result.outcome?.started !== false;
    });
    const args = plan && (this.results.get(plan.id)?.outcome?.args ?? plan.args);
    this.todos = Array.isArray(args?.todos) ? args.todos : [];
  }
}
