// What a person is writing to a thread. A send leaves the field at once, so that the next message can be typed. It is
// saved with its Idempotency-Key before it goes out, and repeated until it is answered, also after a reload. So it takes
// effect once.

/** @import {Execution} from './types.js' */
import { ApiError, explain, filePath, get, hasCode, isFinal, post, randomId, request } from './api.js';
import { changed } from './changes.js';
import { load, save } from './saved.js';
import { backOff } from './time.js';

/**
 * A send that has no answer yet. Its `id` is both its Idempotency-Key and the id of its message.
 * @typedef {{id: string, text: string, files: string[], hasCheckedFiles?: boolean}} Outgoing
 */
/** @typedef {{id: string, content: string, execution: string}} Sent */
/**
 * @typedef {object} Listener
 * @property {(thread: string) => void} onSent The thread has a message.
 * @property {(text: string) => void} onTextReplaced The text was changed by something other than typing.
 */

const NO_CONTEXT = '. The console cannot give a context: start the thread by the API, and go on with it here.';

/** @type {Map<string, Draft>} */
const drafts = new Map();

/** @param {string} thread Empty for a new one. */
export function draftOf(thread) {
  const draft = drafts.get(thread) ?? new Draft(thread);
  drafts.set(thread, draft);
  return draft;
}

/**
 * Drops the attachments that went with a deleted thread. Those of a new thread's draft are in a thread too.
 * @param {string} thread
 */
export function dropAttachmentsIn(thread) {
  for (const draft of [draftOf(''), draftOf(thread)]) {
    if (draft.thread !== thread || draft.files.length === 0) continue;
    draft.error = 'The attachments were deleted with their thread. Attach them again.';
    draft.update({ files: [] });
  }
}

/** @param {Outgoing} outgoing */
export const contentOf = ({ text, files }) =>
  [text.trim(), files.map((path) => `Attached: ${path}`).join('\n')].join('\n\n').trim();

/** @param {string} path An attachment's, which has a folder to itself. */
const folderOf = (path) => path.slice(0, path.lastIndexOf('/'));

export class Draft {
  text = '';
  /** Only a new thread names one. */
  agent = '';
  /** @type {string[]} Attachments, which are in the workspace already. */
  files = [];
  /** @type {Outgoing[]} They go out one at a time, in this order. */
  outbox = [];
  /** @type {Sent[]} Accepted, and not yet seen in the conversation. */
  sent = [];

  error = '';
  uploads = 0;
  /** @type {Listener | undefined} The composer that shows it. */
  listener;
  #isNew;
  #isSending = false;

  /** @param {string} thread */
  constructor(thread) {
    this.#isNew = !thread;
    this.thread = thread || randomId();
    Object.assign(this, load(`draft:${thread}`));
  }

  /** @param {Partial<Pick<Draft, 'text' | 'agent' | 'files' | 'outbox' | 'sent'>>} fields */
  update(fields) {
    const { text, agent, files, outbox, sent, thread } = Object.assign(this, fields);
    const isEmpty = !text && !agent && files.length + outbox.length + sent.length === 0;
    // A copy of the tab must not share a new thread's id, until something has been sent to it.
    const kept = { text, agent, files, outbox, sent, ...(outbox.length + files.length > 0 && { thread }) };
    save(`draft:${this.#isNew ? '' : thread}`, isEmpty ? undefined : kept);
    changed();
  }

  /** @param {(sent: Sent) => boolean} isSettled */
  settle(isSettled) {
    if (this.sent.some(isSettled)) this.update({ sent: this.sent.filter((sent) => !isSettled(sent)) });
  }

  get canSend() {
    return this.uploads === 0 && (this.text.trim() !== '' || this.files.length > 0);
  }

  /** @param {File[]} files */
  async attach(files) {
    if (files.length === 0) return;
    this.error = '';
    this.uploads += 1;
    changed();
    try {
      if (this.#isNew) {
        await post('threads', { id: this.thread, agent: this.agent || undefined }).catch((error) => {
          if (!hasCode(error, 'thread_exists')) throw error;
        });
      }
      for (const file of files) {
        // A folder each, since pasted images all have one name.
        const path = `/workspace/uploads/${randomId().slice(0, 6)}/${file.name}`;
        await request(filePath(this.thread, path), { method: 'PUT', body: file });
        this.update({ files: [...this.files, path] });
      }
    } catch (error) {
      this.error = explain(error);
    }
    this.uploads -= 1;
    changed();
  }

  /** @param {string} path */
  async detach(path) {
    this.update({ files: this.files.filter((other) => other !== path) });
    await request(filePath(this.thread, folderOf(path)), { method: 'DELETE' }).catch((error) => {
      if (!hasCode(error, 'not_found')) this.error = explain(error);
      changed();
    });
  }

  /** Moves what is written to the outbox. */
  send() {
    if (!this.canSend) return;
    const outgoing = { id: randomId(), text: this.text, files: this.files };
    this.error = '';
    this.update({ text: '', files: [], outbox: [...this.outbox, outgoing] });
    this.listener?.onTextReplaced(this.text);
    void this.flush();
  }

  /** Delivers the outbox. After a refusal, all that is in it goes back into the field. */
  async flush() {
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      while (this.outbox.length > 0) {
        const outgoing = this.outbox[0];
        const execution = await this.#deliver(outgoing);
        this.error = '';
        if (this.#isNew) this.#moveToThread();
        const sent = { id: outgoing.id, content: contentOf(outgoing), execution: execution.id };
        this.update({ outbox: this.outbox.slice(1), sent: [...this.sent, sent] });
        this.listener?.onSent(this.thread);
      }
    } catch (error) {
      const lacksContext = hasCode(error, 'invalid_request') && /^context\./i.test(explain(error));
      this.error = explain(error) + (lacksContext ? NO_CONTEXT : '');
      this.update({ ...joined([...this.outbox, this]), outbox: [] });
      this.listener?.onTextReplaced(this.text);
    } finally {
      this.#isSending = false;
    }
  }

  /** The new thread has begun, and this becomes its draft, with whatever has been typed since the send. */
  #moveToThread() {
    const earlier = draftOf(this.thread);
    this.#isNew = false;
    drafts.set(this.thread, this);
    drafts.delete('');
    save('draft:', undefined);
    draftOf('').update({ agent: this.agent });
    this.update({ ...joined([earlier, this]), agent: '' });
    this.listener?.onTextReplaced(this.text);
  }

  /**
   * @param {Outgoing} outgoing
   * @returns {Promise<Execution>}
   */
  async #deliver(outgoing) {
    const message = { role: 'user', content: contentOf(outgoing), id: outgoing.id };
    const body = { input: [message], thread_id: this.thread, agent: this.agent || undefined, on_busy: 'steer' };
    for (let failures = 0; ; await backOff(failures++)) {
      try {
        // Once the message may have arrived, the agent may have moved the files.
        if (!outgoing.hasCheckedFiles) await this.#checkFiles(outgoing);
        return await post('executions', body, { headers: { 'Idempotency-Key': outgoing.id } });
      } catch (error) {
        if (isFinal(error)) throw error;
        this.error = `${explain(error)}. Trying again.`;
        changed();
      }
    }
  }

  /**
   * Refuses a message whose attachments have gone, as after a deletion or a rewind, and takes those off it.
   * @param {Outgoing} outgoing
   */
  async #checkFiles(outgoing) {
    /** @type {string[]} */
    const missing = [];
    for (const path of outgoing.files) {
      /** @type {{items: {path: string}[]}} */
      const { items } = await get(filePath(this.thread, folderOf(path))).catch((error) => {
        if (hasCode(error, 'not_found')) return { items: [] };
        throw error;
      });
      if (!items.some((item) => item.path === path)) missing.push(path);
    }
    if (missing.length > 0) {
      outgoing.files = outgoing.files.filter((path) => !missing.includes(path));
      const names = missing.map((path) => path.slice(folderOf(path).length + 1)).join(', ');
      throw new ApiError(
        404,
        'not_found',
        `nothing was sent, because the thread no longer has ${names}. Attach again.`,
      );
    }
    outgoing.hasCheckedFiles = true;
    this.update({});
  }
}

/**
 * Several unsent messages as one.
 * @param {{text: string, files: string[]}[]} messages
 */
function joined(messages) {
  const texts = messages.map(({ text }) => text).filter(Boolean);
  return { text: texts.join('\n\n'), files: messages.flatMap(({ files }) => files) };
}
