// Waits that a signal can end, and the delays between the tries of a request.

const FIRST_DELAY_MS = 50;
const MAX_DELAY_MS = 2000;
/** A timer that is set for longer than this fires at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Returns the delay after a number of failures in a row. Part of it is random, so that clients do not return at once. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_DELAY_MS * 2 ** failures, MAX_DELAY_MS) * (0.5 + Math.random() / 2);
}

/** Calls the listener once the signal is aborted, which may be at once. Returns a function that removes the listener. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => {};
  // Many calls may share the signal, and Node warns of a leak where one signal has over ten listeners.
  const own = AbortSignal.any([signal]);
  const handle = () => listener();
  own.addEventListener('abort', handle);
  return () => own.removeEventListener('abort', handle);
}

/** Settles as the promise does, or rejects with the signal's reason if that comes first. */
export async function unlessAborted<Value>(promise: Promise<Value>, signal: AbortSignal | undefined): Promise<Value> {
  let stopListening = () => {};
  const aborted = new Promise<void>((resolve) => (stopListening = onAbort(signal, resolve)));
  try {
    await Promise.race([promise, aborted]);
    signal?.throwIfAborted();
    return await promise;
  } finally {
    stopListening();
  }
}

/** Waits, or rejects with the signal's reason. */
export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  try {
    await unlessAborted(new Promise((resolve) => (timer = setTimeout(resolve, Math.min(ms, MAX_TIMER_MS)))), signal);
  } finally {
    clearTimeout(timer);
  }
}

/** Waits for the promise to be fulfilled, but no longer than `ms`. Returns whether it was in time. */
export async function finishesWithin(ms: number, promise: Promise<unknown>): Promise<boolean> {
  const finished = new AbortController();
  try {
    return await Promise.race([promise.then(() => true), sleep(ms, finished.signal).then(() => false)]);
  } finally {
    finished.abort();
  }
}
