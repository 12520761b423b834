// What the two halves of a worker say to each other.
//
// The functions run on the program's own thread. Claims, heartbeats and results are sent from a second thread, so a
// function that blocks the event loop costs no call its lease.

import type { Answer } from '../client/types.js';

export type ClaimedCall = Answer<'claim_tool_calls'>['items'][number];

export interface ThreadSettings {
  url: string;
  apiKey: string | undefined;
  agent: string;
  /** The names of the tools and the hooks. */
  names: string[];
  maxConcurrency: number;
}

/** An idempotent call may be claimed again while it is still running here, so each claim has a `ticket` of its own. */
export interface CallMessage {
  type: 'call';
  ticket: number;
  call: ClaimedCall;
  /** Shared memory, which is set once the call has ended. A message would wait behind a blocked event loop. */
  hasEnded: Uint8Array;
}

export type FromThread =
  | CallMessage
  | { type: 'ended'; ticket: number }
  | { type: 'warning'; message: string }
  /** The server will not give this worker any calls. */
  | { type: 'refused'; status: number; body: string }
  /** After `stop`, no call is left. */
  | { type: 'stopped' };

export type ToThread =
  /** `body` is the JSON of the result. Without it, the function was never begun. */
  { type: 'finished'; ticket: number; body: string | undefined } | { type: 'stop' };
