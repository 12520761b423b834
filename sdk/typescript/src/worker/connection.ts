// Posts JSON over kept-alive connections. Each step of an agent waits for this, and `fetch` takes several times as long.

import http from 'node:http';
import https from 'node:https';
import { urlToHttpOptions } from 'node:url';
import { ApiError, errorOfAnswer, type HoldfastError, ServerUnavailableError } from '../client/errors.js';

export interface PostOptions {
  body?: string;
  idempotencyKey?: string;
  /** How long the connection may be silent. */
  timeoutMs: number;
  signal?: AbortSignal;
}

export type Outcome =
  | { type: 'accepted'; body: string }
  /** The same request would be refused again. */
  | { type: 'refused'; status: number; body: string; error: ApiError }
  | { type: 'unavailable'; error: HoldfastError };

export class Connection {
  readonly #url: string;
  readonly #protocol: typeof http | typeof https;
  readonly #target: http.RequestOptions;
  readonly #prefix: string;
  readonly #headers: http.OutgoingHttpHeaders = { 'Content-Type': 'application/json' };

  constructor(url: string, apiKey: string | undefined) {
    const parsed = new URL(url);
    this.#url = url;
    this.#protocol = parsed.protocol === 'https:' ? https : http;
    this.#target = {
      ...urlToHttpOptions(parsed),
      method: 'POST',
      agent: new this.#protocol.Agent({ keepAlive: true }),
    };
    this.#prefix = url.slice(parsed.origin.length);
    if (apiKey) this.#headers.Authorization = `Bearer ${apiKey.trim()}`;
  }

  post(path: string, { body, idempotencyKey, timeoutMs, signal }: PostOptions): Promise<Outcome> {
    const headers = idempotencyKey ? { ...this.#headers, 'Idempotency-Key': idempotencyKey } : this.#headers;
    return new Promise((resolve) => {
      const onError = (cause: NodeJS.ErrnoException) => {
        const message = `cannot reach ${this.#url}: ${cause.message || cause.code}`;
        resolve({ type: 'unavailable', error: new ServerUnavailableError(message, { cause }) });
      };
      const options = { ...this.#target, path: this.#prefix + path, headers, timeout: timeoutMs, signal };
      const request = this.#protocol.request(options, (response) => {
        let text = '';
        response.setEncoding('utf8');
        response.on('data', (piece: string) => (text += piece));
        response.on('end', () => resolve(outcomeOf(response, text)));
        response.on('error', onError);
      });
      request.on('timeout', () => request.destroy(new Error(`no answer in ${timeoutMs / 1000} seconds`)));
      request.on('error', onError);
      request.end(body);
    });
  }
}

function outcomeOf({ statusCode: status = 0, headers }: http.IncomingMessage, body: string): Outcome {
  if (status === 204 || (status === 200 && headers['content-type']?.startsWith('application/json'))) {
    return { type: 'accepted', body };
  }
  const error = errorOfAnswer(status, body);
  // An answer with no code is a proxy's. It may pass, as during a deployment, unless it is about the request's size.
  const isPermanent = status === 413 || (error.code !== undefined && status < 500 && status !== 429);
  return isPermanent && error instanceof ApiError
    ? { type: 'refused', status, body, error }
    : { type: 'unavailable', error };
}
