// Claims calls while there is room for them, hands them to the program's thread, and sends back what comes of them.

import { randomUUID } from 'node:crypto';
import { api } from '../client/paths.js';
import { backoffMs, sleep } from '../client/timers.js';
import { Connection, type Outcome } from './connection.js';
import { Lease } from './lease.js';
import type { ClaimedCall, FromThread, ThreadSettings, ToThread } from './messages.js';

const CLAIM_WAIT_SECONDS = 25;
const CLAIM_TIMEOUT_MS = (CLAIM_WAIT_SECONDS + 10) * 1000;
const LAST_CLAIM_TIMEOUT_MS = 2000;
/** One claim takes no more calls than this, which leaves some of a burst for other workers. */
const MAX_CALLS_PER_CLAIM = 16;
/** A failure or two is usual, as when the server has closed an idle connection. */
const FAILURES_BEFORE_WARNING = 5;
/** A server that is shutting down answers a claim at once, and must not be asked in a tight loop. */
const EMPTY_CLAIM_DELAY_MS = 20;

/** A claim is repeated with the same key and body until it has an answer, so that no call is lost with an answer. */
interface Claim {
  idempotencyKey: string;
  body: string;
}

export class ClaimLoop {
  readonly #settings: ThreadSettings;
  readonly #connection: Connection;
  readonly #tell: (message: FromThread) => void;
  readonly #leases = new Map<number, Lease>();
  readonly #stopping = new AbortController();
  #lastTicket = 0;
  #wake = () => {};

  constructor(settings: ThreadSettings, tell: (message: FromThread) => void) {
    this.#settings = settings;
    this.#connection = new Connection(settings.url, settings.apiKey);
    this.#tell = tell;
  }

  async run(): Promise<void> {
    while (!this.#stopping.signal.aborted) {
      const room = this.#settings.maxConcurrency - this.#leases.size;
      await (room > 0 ? this.#claim(Math.min(room, MAX_CALLS_PER_CLAIM)) : this.#nextChange());
    }
    while (this.#leases.size > 0) await this.#nextChange();
    this.#tell({ type: 'stopped' });
  }

  async receive(message: ToThread): Promise<void> {
    if (message.type === 'stop') {
      this.#stopping.abort();
    } else {
      const lease = this.#leases.get(message.ticket);
      await (message.body === undefined ? lease?.release() : lease?.complete(message.body));
      this.#leases.delete(message.ticket);
    }
    this.#wake();
  }

  #nextChange(): Promise<void> {
    return new Promise((resolve) => (this.#wake = resolve));
  }

  async #claim(limit: number): Promise<void> {
    const { signal } = this.#stopping;
    const { agent, names } = this.#settings;
    const claim = { idempotencyKey: randomUUID(), body: JSON.stringify({ agent, tools: names, limit }) };
    const path = api`/tool-calls/claim` + `?wait=${CLAIM_WAIT_SECONDS}`;
    for (let failures = 0; !signal.aborted; failures++) {
      const outcome = await this.#connection.post(path, { ...claim, timeoutMs: CLAIM_TIMEOUT_MS, signal });
      if (outcome.type === 'refused') {
        this.#tell({ type: 'refused', status: outcome.status, body: outcome.body });
        this.#stopping.abort();
        return;
      }
      if (outcome.type === 'accepted') {
        const calls = callsOf(outcome);
        await Promise.all(calls.map((call) => this.#handOver(call, { mayBeStale: failures > 0 })));
        if (calls.length === 0) await sleep(EMPTY_CLAIM_DELAY_MS);
        return;
      }
      if (failures === FAILURES_BEFORE_WARNING) {
        this.#tell({ type: 'warning', message: `the worker of ${agent} keeps trying: ${outcome.error.message}` });
      }
      await sleep(backoffMs(failures), signal).catch(() => {});
    }
    await this.#undo(claim);
  }

  async #handOver(call: ClaimedCall, { mayBeStale }: { mayBeStale: boolean }): Promise<void> {
    const ticket = ++this.#lastTicket;
    const hasEnded = new Uint8Array(new SharedArrayBuffer(1));
    const lease = new Lease(this.#connection, call, {
      onEnded: () => {
        Atomics.store(hasEnded, 0, 1);
        this.#tell({ type: 'ended', ticket });
      },
      onWarning: (message) => this.#tell({ type: 'warning', message }),
    });
    this.#leases.set(ticket, lease);
    // A repeated claim gives the calls of its first try, whose leases have been running since then.
    if (mayBeStale) await lease.renew();
    this.#tell({ type: 'call', ticket, call, hasEnded });
  }

  /** The server may have answered a claim just as it was broken off. Its repeat names those calls, to give them back. */
  async #undo(claim: Claim): Promise<void> {
    const path = api`/tool-calls/claim` + '?wait=0';
    const outcome = await this.#connection.post(path, { ...claim, timeoutMs: LAST_CLAIM_TIMEOUT_MS });
    const listener = { onEnded() {}, onWarning() {} };
    await Promise.all(callsOf(outcome).map((call) => new Lease(this.#connection, call, listener).release()));
  }
}

function callsOf(outcome: Outcome): ClaimedCall[] {
  return outcome.type === 'accepted' ? (JSON.parse(outcome.body) as { items: ClaimedCall[] }).items : [];
}
