// Holds one claimed call: it renews the lease until the server has the result, or until the call has ended otherwise.

import { isTooLarge } from '../client/limits.js';
import { api } from '../client/paths.js';
import { backoffMs, sleep } from '../client/timers.js';
import type { Answer } from '../client/types.js';
import type { Connection } from './connection.js';
import type { ClaimedCall } from './messages.js';

/** A heartbeat also brings the news of a cancel, so it is sent this often even under a long lease. */
const MAX_HEARTBEAT_INTERVAL_MS = 1000;
const HEARTBEATS_PER_LEASE = 3;
const RESULT_TIMEOUT_MS = 30_000;
const RELEASE_TIMEOUT_MS = 2000;

export interface LeaseListener {
  /** The call was cancelled, timed out or lost its lease. */
  onEnded(): void;
  onWarning(message: string): void;
}

export class Lease {
  readonly #connection: Connection;
  readonly #call: ClaimedCall;
  readonly #listener: LeaseListener;
  readonly #heartbeats: NodeJS.Timeout;
  #hasEnded = false;

  constructor(connection: Connection, call: ClaimedCall, listener: LeaseListener) {
    this.#connection = connection;
    this.#call = call;
    this.#listener = listener;
    // A heartbeat does not wait for the one before it, which may be stuck on a dead connection.
    const intervalMs = Math.min((call.lease_seconds * 1000) / HEARTBEATS_PER_LEASE, MAX_HEARTBEAT_INTERVAL_MS);
    this.#heartbeats = setInterval(() => void this.renew(), intervalMs);
  }

  async renew(): Promise<void> {
    const path = api`/tool-calls/${this.#call.id}/heartbeat`;
    const outcome = await this.#connection.post(path, { timeoutMs: this.#call.lease_seconds * 1000 });
    const isOver =
      outcome.type === 'accepted'
        ? (JSON.parse(outcome.body) as Answer<'renew_tool_call'>).cancelled
        : outcome.type === 'refused' && outcome.status === 404;
    if (!isOver || this.#hasEnded) return;
    this.#end();
    this.#listener.onEnded();
  }

  /** Sends the result, through any outage. If the server cannot take it, the model is told so in its place. */
  async complete(body: string): Promise<void> {
    const refusal = isTooLarge(body) ? 'it is over 32 MiB' : await this.#sendResult(body);
    if (refusal !== undefined) {
      this.#listener.onWarning(`the server refused the result of ${this.#call.name}: ${refusal}`);
      await this.#sendResult(JSON.stringify({ error: `The function ran, but its result was refused: ${refusal}` }));
    }
    this.#end();
  }

  /** Gives back a call that was never begun. It is tried only once, since the worker is stopping. */
  async release(): Promise<void> {
    if (this.#hasEnded) return;
    this.#end();
    const { id, attempt } = this.#call;
    const body = JSON.stringify({ attempt });
    await this.#connection.post(api`/tool-calls/${id}/release`, { body, timeoutMs: RELEASE_TIMEOUT_MS });
  }

  /** Returns why the result was refused, unless it was taken or is no longer wanted. */
  async #sendResult(body: string): Promise<string | undefined> {
    const path = api`/tool-calls/${this.#call.id}/result`;
    for (let failures = 0; !this.#hasEnded; failures++) {
      const outcome = await this.#connection.post(path, { body, timeoutMs: RESULT_TIMEOUT_MS });
      if (outcome.type === 'accepted') break;
      if (outcome.type === 'refused') return [404, 409].includes(outcome.status) ? undefined : outcome.error.message;
      await sleep(backoffMs(failures));
    }
    return undefined;
  }

  #end(): void {
    this.#hasEnded = true;
    clearInterval(this.#heartbeats);
  }
}
