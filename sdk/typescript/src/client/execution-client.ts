// The client's methods for executions. They are the ones that wait, stream, and recover from a lost answer.

import { PLAIN_OBJECT, checkValue } from './arguments.js';
import { hasIds, longForms, mayMeanPauseIsOver, ownInterrupts } from './decisions.js';
import { HoldfastError } from './errors.js';
import { EventStream, type WatchOptions } from './event-stream.js';
import { api } from './paths.js';
import { EVENT_STREAM, expectEvents } from './sse.js';
import { sleep } from './timers.js';
import { readJson, withIdempotencyKey, type ApiRequest, type Transport } from './transport.js';
import type { Abortable, Answer, Decisions, Execution, Idempotent, Options, StartRequest } from './types.js';

/** A longer `wait` is made of several requests, since proxies and `fetch` itself give up on a slow answer. */
const MAX_WAIT_SECONDS = 30;
/** A server that is shutting down answers a `wait` at once, and must not be asked in a tight loop. */
const POLL_INTERVAL_MS = 100;

/** `wait` is in seconds, and may be `Infinity`. It holds the answer until the execution has paused or ended. */
export type ExecutionOptions = Options<'get_execution'>;

export abstract class ExecutionClient {
  /** @internal */
  protected readonly transport: Transport;

  /** @internal */
  protected constructor(transport: Transport) {
    this.transport = transport;
  }

  /** Starts an execution. It goes on whatever becomes of this client. */
  async startExecution(request: StartRequest, options: ExecutionOptions & Idempotent = {}): Promise<Execution> {
    const { idempotencyKey, ...waitOptions } = options;
    return this.#waitAfter(waitOptions, (first) => {
      return this.transport.json(startRequest(request, { ...first, idempotencyKey }));
    });
  }

  /** Starts an execution, and gives its events until it pauses or ends. */
  async streamExecution(request: StartRequest, options: Abortable & Idempotent = {}): Promise<EventStream> {
    return this.#streamNew(startRequest(request, options));
  }

  async getExecution(id: string, options: ExecutionOptions = {}): Promise<Execution> {
    return this.#waitAfter(options, (first) => this.#get(id, first));
  }

  /** Lists executions, newest first. With `all`, an admin gets every user's, with no content. */
  async listExecutions(options?: Options<'list_executions'>): Promise<Answer<'list_executions'>> {
    return this.transport.json({ method: 'GET', path: api`/executions`, options });
  }

  /** Gives an execution's events, through its pauses, to its end. */
  watchExecution(id: string, options: WatchOptions = {}): EventStream {
    return new EventStream(this.transport, id, options);
  }

  /** Answers all the interrupts that the caller may decide. */
  async resumeExecution(id: string, decisions: Decisions, options: ExecutionOptions = {}): Promise<Execution> {
    return this.#waitAfter(options, async (first) => {
      return (await this.#resume(id, decisions, { options: first }, readJson<Execution>)) ?? this.#get(id, first);
    });
  }

  /** Answers all the interrupts that the caller may decide, and gives the events until the next pause or the end. */
  async streamResume(id: string, decisions: Decisions, options: Abortable = {}): Promise<EventStream> {
    const response = await this.#resume(id, decisions, { options, accept: EVENT_STREAM }, expectEvents);
    const answered = Object.keys(decisions);
    return new EventStream(this.transport, id, { signal: options.signal, untilPause: true, response, answered });
  }

  /** Stops the model and the tools. An execution that has ended stays as it is. */
  async cancelExecution(id: string, options: ExecutionOptions = {}): Promise<Execution> {
    const path = api`/executions/${id}/cancel`;
    return this.#waitAfter(options, (first) => {
      return this.transport.json({ method: 'POST', path, options: first, isRepeatable: true });
    });
  }

  /** Starts a new execution that goes on from where a failed one stopped. */
  async retryExecution(id: string, options: ExecutionOptions = {}): Promise<Execution> {
    const path = api`/executions/${id}/retry`;
    return this.#waitAfter(options, (first) => this.transport.json({ method: 'POST', path, options: first }));
  }

  /** Works as `retryExecution` does, and gives the new execution's events until it pauses or ends. */
  async streamRetry(id: string, options: Abortable = {}): Promise<EventStream> {
    return this.#streamNew({ method: 'POST', path: api`/executions/${id}/retry`, options });
  }

  /** Lists an execution's requests to models, oldest first. */
  async listModelCalls(id: string, options?: Options<'list_model_calls'>): Promise<Answer<'list_model_calls'>> {
    return this.transport.json({ method: 'GET', path: api`/executions/${id}/model-calls`, options });
  }

  /** Lists the files of an execution's pending `changes` interrupt. With `path`, it gives that one's whole patch. */
  async listChanges(id: string, options?: Options<'list_changes'>): Promise<Answer<'list_changes'>> {
    return this.transport.json({ method: 'GET', path: api`/executions/${id}/changes`, options });
  }

  /** Lists all interrupts that the caller may decide, oldest pause first. */
  async listInterrupts(options?: Options<'list_interrupts'>): Promise<Answer<'list_interrupts'>> {
    return this.transport.json({ method: 'GET', path: api`/interrupts`, options });
  }

  /** Reports tokens and cost: the caller's own, or all users' for an admin. */
  async listUsage(options?: Options<'list_usage'>): Promise<Answer<'list_usage'>> {
    return this.transport.json({ method: 'GET', path: api`/usage`, options });
  }

  #get(id: string, options: ExecutionOptions): Promise<Execution> {
    return this.transport.json({ method: 'GET', path: api`/executions/${id}`, options });
  }

  /** Sends a request that gives an execution, and then asks again for as long as `wait` says. */
  async #waitAfter(options: ExecutionOptions, send: (first: ExecutionOptions) => Promise<Execution>) {
    const { wait } = options;
    if (wait === undefined || wait === null) return send(options);
    const deadline = performance.now() + wait * 1000;
    let execution = await send({ ...options, wait: Math.min(wait, MAX_WAIT_SECONDS) });
    while (isUnderWay(execution) && deadline - performance.now() > POLL_INTERVAL_MS) {
      await sleep(POLL_INTERVAL_MS, options.signal);
      const secondsLeft = Math.max(deadline - performance.now(), 0) / 1000;
      execution = await this.#get(execution.id, { ...options, wait: Math.min(secondsLeft, MAX_WAIT_SECONDS) });
    }
    return execution;
  }

  async #streamNew(request: ApiRequest): Promise<EventStream> {
    const response = await this.transport.send({ ...request, accept: EVENT_STREAM }, expectEvents);
    const id = response.headers.get('Location')?.split('/').at(-1);
    if (!id) throw new HoldfastError('the answer has no Location header; a proxy may have removed it');
    return new EventStream(this.transport, id, { signal: request.options?.signal, untilPause: true, response });
  }

  /** Returns `undefined` where the decisions were applied by a try whose answer was lost. */
  async #resume<Value>(
    id: string,
    decisions: Decisions,
    request: Pick<ApiRequest, 'options' | 'accept'>,
    read: (response: Response) => Promise<Value>,
  ): Promise<Value | undefined> {
    let wasRepeated = false;
    const onRepeat = () => (wasRepeated = true);
    const path = api`/executions/${id}/resume`;
    const json = { decisions: longForms(decisions) };
    try {
      // The interrupts' ids tie the decisions to one pause, so they cannot be applied twice.
      return await this.transport.send({ ...request, method: 'POST', path, json, isRepeatable: true, onRepeat }, read);
    } catch (error) {
      if (!wasRepeated || !mayMeanPauseIsOver(error)) throw error;
      const { status, interrupts } = await this.#get(id, { signal: request.options?.signal });
      if (status === 'interrupted' && hasIds(ownInterrupts(interrupts), Object.keys(decisions))) throw error;
      return undefined;
    }
  }
}

export function isUnderWay({ status }: Execution): boolean {
  return status === 'queued' || status === 'running';
}

function startRequest(json: StartRequest, options: ExecutionOptions & Idempotent): ApiRequest {
  checkValue('the request', json, { ...PLAIN_OBJECT, expected: "an object, as in { input: 'Hello.' }" });
  return { method: 'POST', path: api`/executions`, json, options: withIdempotencyKey(options), isRepeatable: true };
}
