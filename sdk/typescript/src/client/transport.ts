// Sends requests with `fetch`. It waits out an outage, and repeats a request only where that can do no harm.

import { ADDRESS, FUNCTION, SECONDS, SIGNAL, STRING, checkOptions, checkValue, type Kinds } from './arguments.js';
import {
  DefinitionError,
  HoldfastError,
  InvalidRequestError,
  ServerUnavailableError,
  describeForeignAnswer,
  errorOfAnswer,
  invalidRequest,
  isOutage,
  messageOf,
} from './errors.js';
import { stringify } from './json.js';
import { isTooLarge } from './limits.js';
import { baseUrl } from './paths.js';
import { backoffMs, sleep } from './timers.js';
import type { Abortable, Conditional, Idempotent, Tagged } from './types.js';
import { USER, userHeaders, type User } from './user.js';

const DEFAULT_RETRY_FOR_SECONDS = 60;
/** An address that has never answered is probably wrong, so it gets only this long. */
const FIRST_CONTACT_SECONDS = 2;
/** How long an answer may take to begin, beyond the request's `wait`. Uploads and downloads have no limit. */
const ANSWER_TIMEOUT_SECONDS = 60;

export interface ClientOptions {
  /** The server's address, such as `http://localhost:8080`. */
  url: string | URL;
  /** An API key or a JWT. A function is asked before each request, so it can renew a token. */
  apiKey?: string | (() => string | Promise<string>) | undefined;
  /** The user to act for. The key needs the role `service`. */
  user?: string | User | null | undefined;
  /** Seconds for which an outage is waited out. The default is 60. */
  retryFor?: number | undefined;
  /** Takes the place of the global `fetch`, as for a proxy. */
  fetch?: ((url: string, init: RequestInit) => Promise<Response>) | undefined;
}

const CLIENT_OPTIONS: Kinds<ClientOptions> = {
  url: ADDRESS,
  apiKey: { expected: 'a string or a function', accepts: (key) => STRING.accepts(key) || FUNCTION.accepts(key) },
  user: USER,
  retryFor: SECONDS,
  fetch: FUNCTION,
};

/** Whatever else it holds is a query parameter. */
export type RequestOptions = Abortable & Idempotent & Conditional & { wait?: number | null | undefined };

export interface ApiRequest {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  options?: RequestOptions | undefined;
  json?: unknown;
  bytes?: string | Uint8Array | Blob;
  accept?: string;
  /** Whether sending it twice does no harm. That is the default, except for a `POST` and for a conditional change. */
  isRepeatable?: boolean;
  /** Called before the request is sent again after a try that may have taken effect. */
  onRepeat?: () => void;
  /** Whether a failure is reported at once. */
  isProbe?: boolean;
}

/** A try that failed for a cause that may pass. */
interface TransientFailure {
  error: HoldfastError;
  mayHaveTakenEffect: boolean;
  retryAfterMs?: number;
}

export class Transport {
  readonly #url: string;
  readonly #options: ClientOptions;
  /** The transports of all users of one client share this. */
  readonly #server: { hasAnswered: boolean };

  constructor(options: ClientOptions, server = { hasAnswered: false }) {
    if (ADDRESS.accepts(options)) throw new DefinitionError('Client takes one object: new Client({ url, apiKey })');
    checkOptions(options, CLIENT_OPTIONS, (message) => new DefinitionError(message));
    this.#url = baseUrl(options.url);
    this.#options = options;
    this.#server = server;
  }

  asUser(user: string | User | null): Transport {
    checkValue('user', user, USER);
    return new Transport({ ...this.#options, user }, this.#server);
  }

  json<Json>(request: ApiRequest): Promise<Json> {
    return this.send(request, readJson<Json>);
  }

  taggedJson<Json>(request: ApiRequest): Promise<Json & Tagged> {
    return this.send(request, async (response) => ({ ...(await readJson<Json>(response)), ...tagOf(response) }));
  }

  async noContent(request: ApiRequest): Promise<void> {
    await this.send(request, (response) => response.arrayBuffer());
  }

  /** Sends the request until it has an answer. A connection that breaks during `read` counts as a failed try. */
  async send<Value>(request: ApiRequest, read: (response: Response) => Value | Promise<Value>): Promise<Value> {
    const { signal, ifMatch, ifNoneMatch } = request.options ?? {};
    if (signal) checkValue('signal', signal, SIGNAL);
    const isRepeatable = request.isRepeatable ?? (request.method !== 'POST' && !ifMatch && !ifNoneMatch);
    let deadline: number | undefined;
    for (let failures = 0; ; failures++) {
      const outcome = await this.#try(request, read);
      if ('value' in outcome) return outcome.value;
      deadline ??= performance.now() + this.#retryForSeconds() * 1000;
      const delayMs = Math.max(outcome.retryAfterMs ?? 0, backoffMs(failures));
      const isUnsafe = outcome.mayHaveTakenEffect && !isRepeatable;
      if (request.isProbe || isUnsafe || performance.now() + delayMs > deadline) throw outcome.error;
      if (outcome.mayHaveTakenEffect) request.onRepeat?.();
      await sleep(delayMs, signal);
    }
  }

  #retryForSeconds(): number {
    const seconds = this.#options.retryFor ?? DEFAULT_RETRY_FOR_SECONDS;
    return this.#server.hasAnswered ? seconds : Math.min(seconds, FIRST_CONTACT_SECONDS);
  }

  async #try<Value>(
    request: ApiRequest,
    read: (response: Response) => Value | Promise<Value>,
  ): Promise<{ value: Value } | TransientFailure> {
    const { signal, wait } = request.options ?? {};
    signal?.throwIfAborted();
    const url = this.#url + request.path + queryOf(request.options);
    const headers = await this.#headers(request);
    const body = bodyOf(request);
    const timeout = new AbortController();
    const seconds = ANSWER_TIMEOUT_SECONDS + (wait ?? 0);
    const onTimeout = () => timeout.abort(new Error(`no answer in ${seconds} seconds`));
    const timer = request.bytes === undefined ? setTimeout(onTimeout, seconds * 1000) : undefined;
    const send = this.#options.fetch ?? fetch;
    try {
      const response = await send(url, {
        method: request.method,
        headers,
        body,
        // A redirect would turn a POST into a GET.
        redirect: 'manual',
        signal: signal ? AbortSignal.any([signal, timeout.signal]) : timeout.signal,
      });
      clearTimeout(timer);
      const { status } = response;
      this.#server.hasAnswered ||= !isOutage(status);
      if (response.ok) return { value: await read(response) };
      const error = errorOfAnswer(status, await response.text());
      if (status !== 429 && !isOutage(status)) throw error;
      const retryAfterMs = Number(response.headers.get('Retry-After')) * 1000 || 0;
      return { error, mayHaveTakenEffect: status !== 429, retryAfterMs };
    } catch (thrown) {
      signal?.throwIfAborted();
      if (thrown instanceof HoldfastError) throw thrown;
      return this.#connectionFailure(thrown);
    } finally {
      clearTimeout(timer);
    }
  }

  #connectionFailure(thrown: unknown): TransientFailure {
    // Node's `fetch` has the system's error as its cause. A browser tells nothing, not even that CORS was in the way.
    const cause = thrown instanceof Error && thrown.cause instanceof Error ? thrown.cause : undefined;
    const code = cause && 'code' in cause ? String(cause.code) : undefined;
    const reason = cause?.message || code || messageOf(thrown);
    const hint = 'document' in globalThis ? "; check that the server's cors_origins has this page's origin" : '';
    return {
      error: new ServerUnavailableError(`cannot reach ${this.#url}: ${reason}${hint}`, { cause: thrown }),
      mayHaveTakenEffect: code !== 'ECONNREFUSED',
    };
  }

  async #headers(request: ApiRequest): Promise<Record<string, string>> {
    const { apiKey, user } = this.#options;
    const key = typeof apiKey === 'function' ? await apiKey() : apiKey;
    const headers: Record<string, string> = {};
    const set = (name: string, value: string | undefined) => {
      if (value === undefined) return;
      // The error of `fetch` would quote the value, which may be a key.
      if (!/^[ -~]*$/.test(value)) throw invalidRequest(`the ${name} header takes only printable ASCII`);
      headers[name] = value;
    };
    if (key) checkValue('what apiKey gave', key, STRING);
    if (key) set('Authorization', `Bearer ${key.trim()}`);
    if (user !== undefined && user !== null) Object.assign(headers, userHeaders(user));
    if (request.json !== undefined) set('Content-Type', 'application/json');
    if (request.bytes !== undefined) set('Content-Type', 'application/octet-stream');
    set('Accept', request.accept);
    set('Idempotency-Key', request.options?.idempotencyKey);
    set('If-Match', request.options?.ifMatch);
    set('If-None-Match', request.options?.ifNoneMatch);
    return headers;
  }
}

export async function readJson<Json>(response: Response): Promise<Json> {
  const text = await response.text();
  try {
    return JSON.parse(text) as Json;
  } catch (cause) {
    throw new HoldfastError(describeForeignAnswer(response.status, text), { cause });
  }
}

export async function readBytes(response: Response): Promise<Uint8Array> {
  return new Uint8Array(await response.arrayBuffer());
}

export function tagOf(response: Response): Tagged {
  return { etag: response.headers.get('ETag') ?? '' };
}

/** Returns the options with an idempotency key, by which the request may be repeated. */
export function withIdempotencyKey<Given extends Idempotent>(options: Given): Given {
  // A page that is served over plain HTTP has no `crypto.randomUUID`.
  const idempotencyKey = options.idempotencyKey ?? crypto.getRandomValues(new Uint32Array(4)).join('-');
  return { ...options, idempotencyKey };
}

const NOT_IN_QUERY = new Set(['signal', 'idempotencyKey', 'ifMatch', 'ifNoneMatch']);

function queryOf(options: RequestOptions = {}): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(options)) {
    if (NOT_IN_QUERY.has(name) || value === undefined || value === null) continue;
    for (const item of [value].flat()) query.append(name, String(item));
  }
  return query.size > 0 ? `?${query}` : '';
}

function bodyOf({ json, bytes }: ApiRequest): BodyInit | null {
  if (json === undefined) return (bytes as BodyInit | undefined) ?? null;
  const text = stringify(json);
  if (isTooLarge(text)) {
    throw new InvalidRequestError(413, 'the request is over 32 MiB, which is the most that the server takes as JSON', {
      code: 'too_large',
    });
  }
  return text;
}
