// Reads the server-sent events of one connection.

import { createParser, type EventSourceMessage } from 'eventsource-parser';
import { HoldfastError, describeForeignAnswer } from './errors.js';
import { onAbort } from './timers.js';

export const EVENT_STREAM = 'text/event-stream';

/** The server sends a heartbeat every 15 seconds by default, so a connection that is silent for this long is dead. */
const SILENCE_TIMEOUT_MS = 45_000;

/** Returns the response if it is an event stream, or the 204 that says that no events are left. */
export async function expectEvents(response: Response): Promise<Response> {
  if (response.status === 204 || response.headers.get('Content-Type')?.startsWith(EVENT_STREAM)) return response;
  throw new HoldfastError(describeForeignAnswer(response.status, await response.text()));
}

/** Gives each whole frame, and ends when the connection closes, breaks or falls silent. An abort is thrown. */
export async function* readFrames(
  body: ReadableStream<Uint8Array>,
  signal: AbortSignal | undefined,
): AsyncGenerator<EventSourceMessage> {
  const frames: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (frame) => frames.push(frame) });
  const decoder = new TextDecoder();
  const reader = body.getReader();
  // Cancelling a stream that has broken rejects with the cause, which is no news.
  const disconnect = () => void reader.cancel().catch(() => {});
  const stopListening = onAbort(signal, disconnect);
  try {
    for (;;) {
      const silence = setTimeout(disconnect, SILENCE_TIMEOUT_MS);
      const chunk = await reader.read().catch(() => undefined);
      clearTimeout(silence);
      signal?.throwIfAborted();
      if (!chunk?.value) return;
      parser.feed(decoder.decode(chunk.value, { stream: true }));
      for (const frame of frames.splice(0)) {
        yield frame;
        signal?.throwIfAborted();
      }
    }
  } finally {
    stopListening();
    disconnect();
  }
}
