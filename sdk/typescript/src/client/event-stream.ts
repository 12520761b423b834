// Follows an execution's events over as many connections as it takes. Each event is given out once, and in order.

import { hasIds, idsOf, isPausedAt, ownInterrupts } from './decisions.js';
import { DeltaTracker } from './delta-tracker.js';
import { api } from './paths.js';
import { EVENT_STREAM, expectEvents, readFrames } from './sse.js';
import { backoffMs, sleep } from './timers.js';
import type { Transport } from './transport.js';
import type { Abortable, Execution, ExecutionEvent } from './types.js';

const END_EVENTS: ReadonlySet<string> = new Set(['execution_completed', 'execution_failed', 'execution_cancelled']);

export interface WatchOptions extends Abortable {
  /** The `id` of the last event that was seen. The default is to replay from the start. */
  after?: number | undefined;
  /** Whether the stream also ends at a pause that nobody has answered yet. */
  untilPause?: boolean | undefined;
}

interface StreamStart extends WatchOptions {
  /** The answer to the request that began the stream. */
  response?: Response | undefined;
  /** For a resume, the ids of the interrupts that it answered. The stream begins after their pause. */
  answered?: readonly string[];
}

/** An execution's events, to be read once with `for await`. Leaving the loop ends only the stream. */
export class EventStream implements AsyncIterable<ExecutionEvent> {
  readonly executionId: string;
  readonly #transport: Transport;
  readonly #start: StreamStart;
  readonly #events = this.#follow();
  #lastEventId: number | undefined;

  /** @internal */
  constructor(transport: Transport, executionId: string, start: StreamStart) {
    this.executionId = executionId;
    this.#transport = transport;
    this.#start = start;
    this.#lastEventId = start.after;
  }

  [Symbol.asyncIterator](): AsyncIterator<ExecutionEvent> {
    return this.#events;
  }

  async *#follow(): AsyncGenerator<ExecutionEvent> {
    const { signal, answered } = this.#start;
    const deltas = new DeltaTracker();
    let response = this.#start.response;
    let pauseToSkipTo: readonly string[] | undefined;
    for (let failures = 0; ; failures++) {
      if (!response) {
        // With no event to go on from, a resume's stream can only replay the execution and look for its pause.
        if (this.#lastEventId === undefined) pauseToSkipTo = answered;
        response = await this.#connect();
      }
      if (response.status === 204 || !response.body) return;
      for await (const frame of readFrames(response.body, signal)) {
        const event = JSON.parse(frame.data) as ExecutionEvent;
        if (frame.id) {
          event.id = Number(frame.id);
          this.#lastEventId = event.id;
          failures = 0;
        }
        const isLast = await this.#endsStream(event);
        if (!pauseToSkipTo || isLast) yield* deltas.accept(event);
        else if (event.type === 'execution_interrupted' && hasIds(ownInterrupts(event.interrupts), pauseToSkipTo))
          pauseToSkipTo = undefined;
        if (isLast) return;
      }
      response = undefined;
      await sleep(backoffMs(failures), signal);
    }
  }

  #connect(): Promise<Response> {
    const path = api`/executions/${this.executionId}/events`;
    const options = { after: this.#lastEventId, signal: this.#start.signal };
    return this.#transport.send({ method: 'GET', path, options, accept: EVENT_STREAM }, expectEvents);
  }

  async #endsStream(event: ExecutionEvent): Promise<boolean> {
    if (event.type !== 'execution_interrupted') return END_EVENTS.has(event.type);
    if (!this.#start.untilPause) return false;
    // A replay also has the pauses that were answered long ago.
    const path = api`/executions/${this.executionId}`;
    const options = { signal: this.#start.signal };
    const execution = await this.#transport.json<Execution>({ method: 'GET', path, options });
    return isPausedAt(execution, idsOf(event.interrupts));
  }
}
