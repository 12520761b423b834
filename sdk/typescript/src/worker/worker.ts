// Runs an agent's functions for the calls that its second thread has claimed.
//
// A worker keeps the program alive only while it runs a function whose result is still wanted.

import { Worker as Thread } from 'node:worker_threads';
import { AgentClosedError, HoldfastError, ToolError, errorOfAnswer } from '../client/errors.js';
import { finishesWithin } from '../client/timers.js';
import type { Context, WorkerFunction } from '../definition/context.js';
import type { Logger } from '../logger.js';
import type { CallMessage, ClaimedCall, FromThread, ThreadSettings, ToThread } from './messages.js';
import { resultOfThrown, resultOfValue } from './results.js';

export interface WorkerOptions extends Omit<ThreadSettings, 'names'> {
  functions: ReadonlyMap<string, WorkerFunction>;
  logger: Logger;
  /** Called when the worker can take no more calls. */
  onFailure: (error: HoldfastError) => void;
}

export class Worker {
  readonly #options: WorkerOptions;
  readonly #thread: Thread;
  /** The functions that are running and have not been aborted, by their tickets. */
  readonly #running = new Map<number, AbortController>();
  readonly #stopped: Promise<void>;
  #isStopping = false;

  constructor(options: WorkerOptions) {
    const { url, apiKey, agent, functions, maxConcurrency, onFailure } = options;
    const workerData: ThreadSettings = { url, apiKey, agent, names: [...functions.keys()], maxConcurrency };
    this.#options = options;
    // The program's own flags, such as `--eval` or a loader of TypeScript, are not meant for this thread.
    this.#thread = new Thread(new URL('./thread.js', import.meta.url), { workerData, execArgv: [] });
    this.#stopped = new Promise((resolve) => {
      this.#thread.on('exit', () => resolve());
      this.#thread.on('message', (message: FromThread) => {
        if (message.type === 'stopped') resolve();
        else this.#receive(message);
      });
    });
    this.#thread.on('error', (cause: NodeJS.ErrnoException) => {
      const hint = cause.code?.endsWith('MODULE_NOT_FOUND') ? '; tell the bundler to leave holdfast external' : '';
      onFailure(new HoldfastError(`the worker's thread failed: ${cause.message}${hint}`, { cause }));
    });
    this.#thread.unref();
  }

  /**
   * Takes no more calls, and waits for the running ones and their results. Those that take longer than `timeoutMs` are
   * aborted and get no result, since nobody knows how far they came.
   */
  async stop(timeoutMs: number): Promise<void> {
    this.#isStopping = true;
    this.#send({ type: 'stop' });
    await finishesWithin(timeoutMs, this.#stopped);
    await this.#thread.terminate();
    const reason = new AgentClosedError(`the agent ${this.#options.agent} was closed during this call`);
    for (const running of this.#running.values()) running.abort(reason);
  }

  #send(message: ToThread): void {
    this.#thread.postMessage(message);
  }

  #receive(message: Exclude<FromThread, { type: 'stopped' }>): void {
    switch (message.type) {
      case 'call':
        return void this.#answer(message);
      case 'ended':
        this.#running.get(message.ticket)?.abort();
        return this.#forget(message.ticket);
      case 'warning':
        return this.#options.logger.warn(`holdfast: ${message.message}`);
      case 'refused':
        return this.#options.onFailure(errorOfAnswer(message.status, message.body));
    }
  }

  async #answer({ ticket, call, hasEnded }: CallMessage): Promise<void> {
    const run = this.#options.functions.get(call.name);
    if (!run || this.#isStopping || Atomics.load(hasEnded, 0)) {
      return this.#send({ type: 'finished', ticket, body: undefined });
    }
    const controller = new AbortController();
    this.#running.set(ticket, controller);
    this.#thread.ref();
    try {
      const body = resultOfValue(await run(call.args, contextOf(call, controller)));
      this.#send({ type: 'finished', ticket, body });
    } catch (thrown) {
      this.#send({ type: 'finished', ticket, body: resultOfThrown(thrown) });
      const isExpected = thrown instanceof ToolError || controller.signal.aborted;
      if (!isExpected) this.#options.logger.error(`holdfast: the ${call.kind} ${call.name} failed:`, thrown);
    } finally {
      this.#forget(ticket);
    }
  }

  #forget(ticket: number): void {
    this.#running.delete(ticket);
    if (this.#running.size === 0) this.#thread.unref();
  }
}

function contextOf(call: ClaimedCall, { signal }: AbortController): Context {
  return {
    user: call.user ?? null,
    threadId: call.thread_id,
    executionId: call.execution_id,
    subagentName: call.subagent_name ?? null,
    callId: call.id,
    attempt: call.attempt,
    context: call.context,
    signal,
  };
}
