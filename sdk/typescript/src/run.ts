// One call of an agent's method, from its request to the execution's pause or end.
//
// It ends early when the caller aborts, and when the session ends. Only the caller's abort cancels the execution.

import type { Client } from './client/client.js';
import { idsOf, isPausedAt, mayMeanPauseIsOver, ownInterrupts } from './client/decisions.js';
import { ApiError, ExecutionFailedError, ThreadInterruptedError, messageOf } from './client/errors.js';
import type { UserExecution } from './client/errors.js';
import type { EventStream } from './client/event-stream.js';
import { isUnderWay } from './client/execution-client.js';
import { backoffMs, sleep, unlessAborted } from './client/timers.js';
import type { DecisionInput, Decisions, Execution, ExecutionEvent, Interrupt, StartRequest } from './client/types.js';
import { nameOf } from './client/user.js';
import type { FollowOptions } from './run-options.js';
import type { Session } from './session.js';

/** After an abort, a request that starts an execution gets this long to tell which one there is to cancel. */
const START_GRACE_MS = 1000;
const CANCEL_TIMEOUT_MS = 10_000;

export class Run {
  readonly client: Client;
  /** Aborted by the caller, or by the end of the session. */
  readonly signal: AbortSignal;
  readonly #session: Session;
  readonly #options: FollowOptions;
  readonly #startSignal: AbortSignal;
  readonly #stopListening: () => void;
  #isStarting = false;
  #ownedExecution: string | undefined;
  #cancellation: Promise<unknown> | undefined;

  constructor(session: Session, options: FollowOptions) {
    this.client = session.client.asUser(options.user ?? null);
    this.#session = session;
    this.#options = options;
    const sessionEnded = new AbortController();
    const stopListeningToSession = session.onEnd((error) => sessionEnded.abort(error));
    this.signal = options.signal ? AbortSignal.any([options.signal, sessionEnded.signal]) : sessionEnded.signal;

    const start = new AbortController();
    this.#startSignal = start.signal;
    const abortStart = () => start.abort(this.signal.reason);
    const onAbort = () => {
      this.#cancelIfAborted();
      if (this.#isStarting && !sessionEnded.signal.aborted) setTimeout(abortStart, START_GRACE_MS).unref();
      else abortStart();
    };
    this.signal.addEventListener('abort', onAbort);
    this.#stopListening = () => {
      stopListeningToSession();
      this.signal.removeEventListener('abort', onAbort);
    };
  }

  /** Must be called at the end. It waits for the cancel that an abort has led to. */
  async finish(): Promise<void> {
    this.#stopListening();
    await this.#cancellation;
  }

  /** From now on, the caller's abort cancels this execution. */
  own(executionId: string): void {
    this.#ownedExecution = executionId;
    this.#cancelIfAborted();
    this.signal.throwIfAborted();
  }

  withUser(execution: Execution): UserExecution {
    return { ...execution, user: nameOf(this.#options.user) };
  }

  async start(request: StartRequest, idempotencyKey: string | undefined): Promise<Execution> {
    const execution = await this.#whenThreadIsFree(request, (pinned, signal) => {
      return this.client.startExecution(pinned, { idempotencyKey, signal });
    });
    this.own(execution.id);
    return execution;
  }

  async startStream(request: StartRequest, idempotencyKey: string | undefined): Promise<EventStream> {
    const stream = await this.#whenThreadIsFree(request, (pinned, signal) => {
      return this.client.streamExecution(pinned, { idempotencyKey, signal });
    });
    this.own(stream.executionId);
    return stream;
  }

  async retry(failedId: string): Promise<Execution> {
    const execution = await this.#sendStart((signal) => this.client.retryExecution(failedId, { signal }));
    this.own(execution.id);
    return execution;
  }

  /** Waits until the execution ends, or until it pauses with nothing for `onInterrupt` to decide. Throws if it fails. */
  async follow(known: Execution): Promise<UserExecution> {
    const { id } = known;
    const options = { wait: Infinity, signal: this.signal };
    const wait = () => this.client.getExecution(id, options);
    let execution = isUnderWay(known) ? await wait() : known;
    while (execution.status === 'interrupted' && this.#canDecide(execution.interrupts)) {
      const resume = (decisions: Decisions) => this.client.resumeExecution(id, decisions, options);
      execution = (await this.#answerPause(id, execution.interrupts, resume)) ?? (await wait());
    }
    if (execution.status === 'failed') throw new ExecutionFailedError(this.withUser(execution));
    return this.withUser(execution);
  }

  async decideIfPaused(id: string): Promise<void> {
    if (!this.#options.onInterrupt) return;
    const options = { signal: this.signal };
    const { status, interrupts } = await this.client.getExecution(id, options);
    if (status !== 'interrupted' || !this.#canDecide(interrupts)) return;
    await this.#answerPause(id, interrupts, (decisions) => this.client.resumeExecution(id, decisions, options));
  }

  /** Works as `follow` does, and gives the events. */
  async *followEvents(first: EventStream): AsyncGenerator<ExecutionEvent, void> {
    const { signal } = this;
    const id = first.executionId;
    for (let stream = first; ;) {
      let last: ExecutionEvent | undefined;
      for await (last of stream) yield last;
      if (last?.type === 'execution_failed') {
        throw new ExecutionFailedError(this.withUser(await this.client.getExecution(id, { signal })));
      }
      if (last?.type !== 'execution_interrupted' || !this.#canDecide(last.interrupts)) return;
      const resume = (decisions: Decisions) => this.client.streamResume(id, decisions, { signal });
      stream =
        (await this.#answerPause(id, last.interrupts, resume)) ??
        this.client.watchExecution(id, { after: last.id, untilPause: true, signal });
    }
  }

  #canDecide(interrupts: readonly Interrupt[]): boolean {
    return this.#options.onInterrupt !== undefined && ownInterrupts(interrupts).length > 0;
  }

  /** Returns `undefined` if the pause has expired meanwhile, or if someone else has answered it. */
  async #answerPause<Resumed>(
    id: string,
    interrupts: readonly Interrupt[],
    resume: (decisions: Decisions) => Promise<Resumed>,
  ): Promise<Resumed | undefined> {
    const { signal } = this;
    const decisions: Record<string, DecisionInput> = {};
    for (const interrupt of ownInterrupts(interrupts)) {
      signal.throwIfAborted();
      decisions[interrupt.id] = await unlessAborted(Promise.resolve(this.#options.onInterrupt!(interrupt)), signal);
    }
    try {
      return await resume(decisions);
    } catch (error) {
      if (!mayMeanPauseIsOver(error)) throw error;
      const execution = await this.client.getExecution(id, { signal });
      if (isPausedAt(execution, idsOf(interrupts))) throw error;
      return undefined;
    }
  }

  async #whenThreadIsFree<Started>(
    request: StartRequest,
    send: (pinned: StartRequest, signal: AbortSignal) => Promise<Started>,
  ): Promise<Started> {
    const { agentName, agentVersion } = this.#session;
    const pinned = { ...request, agent: agentName, ...(agentVersion !== undefined && { agent_version: agentVersion }) };
    for (let refusals = 0; ; refusals++) {
      try {
        return await this.#sendStart((signal) => send(pinned, signal));
      } catch (error) {
        const isBusy = error instanceof ApiError && error.code === 'thread_busy';
        if (!isBusy || request.on_busy !== 'join' || !request.thread_id) throw error;
        if (!(await this.#waitForThread(request.thread_id))) await sleep(backoffMs(refusals), this.signal);
      }
    }
  }

  /** Waits for the end of the thread's oldest unfinished execution. Returns whether there was one. */
  async #waitForThread(thread: string): Promise<boolean> {
    const { signal } = this;
    const { items } = await this.client.listExecutions({ thread_id: thread, signal });
    const ahead = items.findLast((execution) => isUnderWay(execution) || execution.status === 'interrupted');
    if (!ahead) return false;
    const execution = await this.client.getExecution(ahead.id, { wait: Infinity, signal });
    if (execution.status === 'interrupted') throw new ThreadInterruptedError(this.withUser(execution));
    return true;
  }

  async #sendStart<Started>(send: (signal: AbortSignal) => Promise<Started>): Promise<Started> {
    this.signal.throwIfAborted();
    this.#isStarting = true;
    try {
      return await send(this.#startSignal);
    } finally {
      this.#isStarting = false;
    }
  }

  #cancelIfAborted(): void {
    const id = this.#ownedExecution;
    if (id === undefined || !this.#options.signal?.aborted) return;
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(new Error('the server did not answer')), CANCEL_TIMEOUT_MS).unref();
    this.#cancellation ??= this.client
      .cancelExecution(id, { signal: timeout.signal })
      .catch((error) => this.#session.settings.logger.warn(`holdfast: cannot cancel ${id}: ${messageOf(error)}`))
      .finally(() => clearTimeout(timer));
  }
}
