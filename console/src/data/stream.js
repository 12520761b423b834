// An execution's events, each stored one exactly once, through any number of broken connections.

/** @import {AgentEvent} from './types.js' */
import { isFinal, request } from './api.js';
import { parse } from './json.js';
import { backOff, visible } from './time.js';

const ENDINGS = ['execution_completed', 'execution_failed', 'execution_cancelled'];

/**
 * It returns after the last event, or when the execution is gone.
 * @param {string} execution
 * @param {(event: AgentEvent) => void} onEvent
 * @param {AbortSignal} signal
 */
export async function follow(execution, onEvent, signal) {
  let [lastId, failures] = ['', 0];
  for (await visible(); !signal.aborted; await visible()) {
    const attempt = new AbortController();
    const stop = () => attempt.abort();
    document.addEventListener('visibilitychange', stop, { signal: attempt.signal });
    signal.addEventListener('abort', stop, { signal: attempt.signal });
    try {
      const headers = lastId ? { 'Last-Event-ID': lastId } : undefined;
      const response = await request(`executions/${execution}/events`, { headers, signal: attempt.signal });
      if (response.status === 204 || !response.body) return;
      for await (const { id, data } of frames(response.body)) {
        /** @type {AgentEvent} */
        const event = parse(data);
        if (id) [lastId, failures] = [id, 0];
        onEvent(event);
        if (ENDINGS.includes(event.type)) return;
      }
    } catch (error) {
      if (isFinal(error)) return;
    } finally {
      stop();
    }
    if (!document.hidden) await backOff(failures++);
  }
}

/**
 * The server gives each event one line of data.
 * @param {ReadableStream<Uint8Array>} body
 */
async function* frames(body) {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  let [rest, id, data] = ['', '', ''];
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = decoder.decode(read.value, { stream: true }).split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? '';
    for (const line of lines) {
      if (line.startsWith('id:')) id = line.slice(3).trim();
      else if (line.startsWith('data:')) data = line.slice(5);
      else if (line === '' && data) {
        yield { id, data };
        [id, data] = ['', ''];
      }
    }
  }
}
