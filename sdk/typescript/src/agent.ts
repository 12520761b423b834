/// <reference lib="esnext.disposable" preserve="true" />

// The agent as a program sees it. All of the agent's logic is the server's.

import { AsyncLocalStorage } from 'node:async_hooks';
import { SIGNAL, checkOptions } from './client/arguments.js';
import type { Client } from './client/client.js';
import { AgentClosedError, DefinitionError, InvalidOutputError, type UserExecution } from './client/errors.js';
import { sleep, unlessAborted } from './client/timers.js';
import type { Abortable, Decisions, ExecutionEvent, FileInfo } from './client/types.js';
import { compile, type CompiledAgent } from './definition/compile.js';
import type { WorkerFunction } from './definition/context.js';
import type { AgentKeys } from './definition/keys.js';
import { validate } from './definition/schema.js';
import {
  FOLLOW_OPTIONS,
  READ_OPTIONS,
  RUN_OPTIONS,
  START_OPTIONS,
  USER_OPTIONS,
  WATCH_OPTIONS,
} from './run-options.js';
import { idOf, toStartRequest, withOwner } from './run-options.js';
import type {
  ExecutionRef,
  FollowOptions,
  Input,
  Result,
  RunOptions,
  StartOptions,
  UserOptions,
} from './run-options.js';
import { Run } from './run.js';
import { Session } from './session.js';
import { splitOptions, type SettingOptions, type Settings } from './settings.js';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** Any key of `agent.yaml`, spelt as it is there, and the package's own options. */
export interface AgentOptions<Output = unknown> extends AgentKeys<Output>, SettingOptions {}

/**
 * A durable, sandboxed agent whose tools may be this program's functions.
 *
 * It opens on first use: it starts a private server, or registers itself on the one at `url`. An idle agent does not
 * keep the program alive.
 *
 * ```ts
 * await using agent = new Agent({ name: 'support', model: 'anthropic:claude-sonnet-5-6', tools: [refund] });
 * const result = await agent.run('Refund order 7.', { thread: 't' });
 * ```
 */
export class Agent<Output = unknown> implements AsyncDisposable {
  readonly name: string;
  readonly #compiled: CompiledAgent;
  readonly #settings: Settings;
  readonly #responseFormat: unknown;
  readonly #closing = new AbortController();
  #session: Promise<Session> | undefined;

  constructor(options: AgentOptions<Output>) {
    if (typeof options?.name !== 'string')
      throw new DefinitionError('an agent needs a name, as in new Agent({ name, model, tools })');
    const { settings, keys } = splitOptions(options);
    const { definition, functions } = compile(keys);
    this.name = options.name;
    this.#compiled = { definition, functions: inPresentAsyncContext(functions) };
    this.#settings = settings;
    this.#responseFormat = options.response_format;
  }

  /** Opens the agent ahead of its first use. From then on it takes calls, also those of schedules and other clients. */
  async open(options: Abortable = {}): Promise<this> {
    checkOptions(options, { signal: SIGNAL });
    await this.#openSession(options);
    return this;
  }

  /** Starts an execution, and waits until it pauses or ends. Aborting `signal` cancels it. */
  async run(input: Input, options: RunOptions = {}): Promise<Result<Output>> {
    const request = toStartRequest(input, options, RUN_OPTIONS);
    return this.#withRun(options, async (run) => {
      return this.#toResult(await run.follow(await run.start(request, options.idempotencyKey)));
    });
  }

  /** Answers the interrupts that have no `reviewers`, and waits again. Aborting `signal` cancels the execution. */
  async resume(paused: ExecutionRef, decisions: Decisions, options: FollowOptions = {}): Promise<Result<Output>> {
    return this.#withRun(withOwner(paused, options, FOLLOW_OPTIONS), async (run) => {
      run.own(idOf(paused));
      const resumed = await run.client.resumeExecution(idOf(paused), decisions, { signal: run.signal });
      return this.#toResult(await run.follow(resumed));
    });
  }

  /** Goes on from where a failed execution stopped, and waits. No call runs again. */
  async retry(failed: ExecutionRef, options: FollowOptions = {}): Promise<Result<Output>> {
    return this.#withRun(withOwner(failed, options, FOLLOW_OPTIONS), async (run) => {
      return this.#toResult(await run.follow(await run.retry(idOf(failed))));
    });
  }

  /** Works as `run` does, and gives the events. It begins with the first read, and leaving the loop cancels nothing. */
  async *stream(input: Input, options: RunOptions = {}): AsyncGenerator<ExecutionEvent, void> {
    const request = toStartRequest(input, options, RUN_OPTIONS);
    const run = new Run(await this.#openSession(options), options);
    try {
      yield* run.followEvents(await run.startStream(request, options.idempotencyKey));
    } finally {
      await run.finish();
    }
  }

  /** Works as `resume` does, and gives the events. */
  async *streamResume(
    paused: ExecutionRef,
    decisions: Decisions,
    options: FollowOptions = {},
  ): AsyncGenerator<ExecutionEvent, void> {
    const owned = withOwner(paused, options, FOLLOW_OPTIONS);
    const run = new Run(await this.#openSession(owned), owned);
    try {
      run.own(idOf(paused));
      yield* run.followEvents(await run.client.streamResume(idOf(paused), decisions, { signal: run.signal }));
    } finally {
      await run.finish();
    }
  }

  /** The first half of `run`, for an execution that must outlast its caller. */
  async start(input: Input, options: StartOptions = {}): Promise<UserExecution> {
    const request = toStartRequest(input, options, START_OPTIONS);
    return this.#withRun(options, async (run) => run.withUser(await run.start(request, options.idempotencyKey)));
  }

  /** The second half of `run`. Aborting `signal` ends only the wait. */
  async wait(execution: ExecutionRef, options: FollowOptions = {}): Promise<Result<Output>> {
    return this.#withRun(withOwner(execution, options, FOLLOW_OPTIONS), async (run) => {
      return this.#toResult(await run.follow(await run.client.getExecution(idOf(execution), { signal: run.signal })));
    });
  }

  /** Works as `wait` does, and gives the events: all of them, or those after an event's `id`. */
  async *watch(
    execution: ExecutionRef,
    options: FollowOptions & { after?: number | undefined } = {},
  ): AsyncGenerator<ExecutionEvent, void> {
    const owned = withOwner(execution, options, WATCH_OPTIONS);
    const run = new Run(await this.#openSession(owned), owned);
    try {
      // The event of a pause may lie before `after`, and then nothing else would have it decided.
      if (options.after !== undefined) await run.decideIfPaused(idOf(execution));
      const range = { after: options.after, untilPause: true };
      yield* run.followEvents(run.client.watchExecution(idOf(execution), { ...range, signal: run.signal }));
    } finally {
      await run.finish();
    }
  }

  /** Stops the model and the tools, and leaves the thread usable. An execution that has ended stays as it is. */
  async cancel(execution: ExecutionRef, options: UserOptions = {}): Promise<UserExecution> {
    return this.#withRun(withOwner(execution, options, USER_OPTIONS), async (run) => {
      return run.withUser(await run.client.cancelExecution(idOf(execution), { signal: run.signal }));
    });
  }

  /** Reads a file of a thread. A relative path starts at `/workspace`. */
  readFile(thread: string, path: string, options: UserOptions & { encoding: 'utf8' }): Promise<string>;
  readFile(thread: string, path: string, options?: UserOptions): Promise<Uint8Array>;
  async readFile(thread: string, path: string, options: UserOptions & { encoding?: 'utf8' } = {}) {
    checkOptions(options, READ_OPTIONS);
    const bytes = await this.#withRun(options, ({ client, signal }) => client.getFile(thread, path, { signal }));
    return options.encoding ? new TextDecoder(options.encoding).decode(bytes) : bytes;
  }

  /** Lists all the entries of a thread's folder. */
  async listFiles(thread: string, path = '/workspace', options: UserOptions = {}): Promise<FileInfo[]> {
    checkOptions(options, USER_OPTIONS);
    return this.#withRun(options, async ({ client, signal }) => {
      const entries = [];
      for await (const entry of client.paginate((page) => client.listFiles(thread, path, { ...page, signal }))) {
        entries.push(entry);
      }
      return entries;
    });
  }

  /** Returns a client of the agent's server, for the rest of the API. */
  async client(options: UserOptions = {}): Promise<Client> {
    checkOptions(options, USER_OPTIONS);
    return (await this.#openSession(options)).client.asUser(options.user ?? null);
  }

  /**
   * Only runs the functions, and keeps the program alive for that. It closes the agent and returns once `signal` is
   * aborted, or without a signal at Ctrl-C or SIGTERM.
   */
  async serve(options: Abortable = {}): Promise<void> {
    checkOptions(options, { signal: SIGNAL });
    const { signal } = options;
    const interrupted = new AbortController();
    const interrupt = () => interrupted.abort();
    if (!signal) for (const name of STOP_SIGNALS) process.on(name, interrupt);
    const stop = signal ?? interrupted.signal;
    try {
      await this.#withRun({ signal: stop }, async (run) => {
        for (;;) await sleep(Infinity, run.signal);
      });
    } catch (error) {
      if (!stop.aborted && !this.#closing.signal.aborted) throw error;
    } finally {
      // A second Ctrl-C then ends the program at once.
      for (const name of STOP_SIGNALS) process.off(name, interrupt);
    }
    await this.close();
  }

  /**
   * Takes no more calls, waits for the functions that are running, and stops the private server. It cancels no
   * execution: whoever waits for one gets an `AgentClosedError`, and the next run of the program can go on with it.
   */
  async close(): Promise<void> {
    this.#closing.abort(new AgentClosedError(`the agent ${this.name} was closed`));
    const session = await this.#session?.catch(() => undefined);
    await session?.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Returns the open session. One that could not be opened, or that has failed since, gives way to a new one. */
  async #openSession({ signal }: Abortable): Promise<Session> {
    for (;;) {
      this.#closing.signal.throwIfAborted();
      signal?.throwIfAborted();
      this.#session ??= Session.open(this.name, this.#compiled, this.#settings, this.#closing.signal).catch((error) => {
        this.#session = undefined;
        throw error;
      });
      const opening = this.#session;
      const session = await unlessAborted(opening, signal);
      if (!session.closed) {
        session.startWorker();
        return session;
      }
      await unlessAborted(session.closed, signal);
      if (this.#session === opening) this.#session = undefined;
    }
  }

  async #withRun<Value>(options: FollowOptions, body: (run: Run) => Promise<Value>): Promise<Value> {
    const run = new Run(await this.#openSession(options), options);
    try {
      return await body(run);
    } finally {
      await run.finish();
    }
  }

  async #toResult(execution: UserExecution): Promise<Result<Output>> {
    const answer = execution.structured_output ?? undefined;
    const checked = answer === undefined ? { value: undefined } : await validate(this.#responseFormat, answer);
    if ('issues' in checked) throw new InvalidOutputError(execution, checked.issues);
    return { ...execution, structured_output: checked.value } as Result<Output>;
  }
}

/** Without this, all calls would run with the `AsyncLocalStorage` of whichever request happened to open the agent. */
function inPresentAsyncContext(functions: CompiledAgent['functions']): CompiledAgent['functions'] {
  return new Map(Array.from(functions, ([name, run]) => [name, AsyncLocalStorage.bind<WorkerFunction>(run)]));
}
