// What a person is writing to a thread. A send is saved with its Idempotency-Key before it leaves, and repeated until
// it is answered, also after a reload. So it takes effect once.

/** @import {Execution} from './types.js' */
import { explain, filePath, hasCode, isFinal, post, randomId, request } from './api.js';
import { changed } from './changes.js';
import { load, save } from './saved.js';
import { backOff } from './time.js';

/** @typedef {{id: string, content: string, execution: string}} Sent */

const NO_CONTEXT = '. The console cannot give a context: start the thread by the API, and go on with it here.';

/** @type {Map<string, Draft>} */
const drafts = new Map();

/** @param {string} thread Empty for a new one. */
export function draftOf(thread) {
  const draft = drafts.get(thread) ?? new Draft(thread);
  drafts.set(thread, draft);
  return draft;
}

export class Draft {
  text = '';
  /** Only a new thread names one. */
  agent = '';
  /** @type {string[]} Attachments, which are in the workspace already. */
  files = [];
  /** The Idempotency-Key of a send that has no answer yet, and the id of its message. Meanwhile nothing may change. */
  key = '';
  /** @type {Sent[]} Accepted, and not yet seen in the conversation. */
  sent = [];

  error = '';
  uploads = 0;
  #isNew;
  #isSending = false;

  /** @param {string} thread */
  constructor(thread) {
    this.#isNew = !thread;
    this.thread = thread || randomId();
    Object.assign(this, load(`draft:${thread}`));
  }

  /** @param {Partial<Pick<Draft, 'text' | 'agent' | 'files' | 'key' | 'sent' | 'thread'>>} fields */
  update(fields) {
    const { text, agent, files, key, sent, thread } = Object.assign(this, fields);
    const isEmpty = !text && !agent && files.length + sent.length === 0;
    // A copy of the tab must not share a new thread's id, until something has been sent to it.
    const kept = { text, agent, files, key, sent, ...((key || files.length > 0) && { thread }) };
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
    if (this.key || files.length === 0) return;
    [this.error, this.uploads] = ['', this.uploads + 1];
    changed();
    try {
      if (this.#isNew && this.files.length === 0) {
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
    await request(filePath(this.thread, path.slice(0, path.lastIndexOf('/'))), { method: 'DELETE' }).catch((error) => {
      this.error = explain(error);
      changed();
    });
  }

  /** @returns {Promise<string | undefined>} The thread, once it has the message. */
  async send() {
    if (this.#isSending || !this.canSend) return undefined;
    [this.#isSending, this.error] = [true, ''];
    this.update({ key: this.key || randomId() });
    const { key: id, thread } = this;
    const content = [this.text.trim(), this.files.map((path) => `Attached: ${path}`).join('\n')].join('\n\n').trim();
    try {
      const execution = await this.#deliver({ role: 'user', content, id });
      this.error = '';
      this.update({ text: '', files: [], key: '', thread: this.#isNew ? randomId() : thread });
      const target = draftOf(thread);
      target.update({ sent: [...target.sent, { id, content, execution: execution.id }] });
      return thread;
    } catch (error) {
      const lacksContext = hasCode(error, 'invalid_request') && /^context\./i.test(explain(error));
      this.error = explain(error) + (lacksContext ? NO_CONTEXT : '');
      this.update({ key: '' });
      return undefined;
    } finally {
      this.#isSending = false;
    }
  }

  /**
   * @param {object} message
   * @returns {Promise<Execution>}
   */
  async #deliver(message) {
    const body = { input: [message], thread_id: this.thread, agent: this.agent || undefined, on_busy: 'steer' };
    for (let failures = 0; ; await backOff(failures++)) {
      try {
        return await post('executions', body, { headers: { 'Idempotency-Key': this.key } });
      } catch (error) {
        if (isFinal(error)) throw error;
        this.error = `${explain(error)}. Trying again.`;
        changed();
      }
    }
  }
}
