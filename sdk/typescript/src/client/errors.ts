// The package's errors, and the one place where a refusal by the server becomes one of them.

import type { Execution, Schemas } from './types.js';

/** The most characters that a message quotes of an answer that is not Holdfast's. */
const MAX_QUOTED_CHARACTERS = 200;

export interface HoldfastErrorOptions {
  code?: string | undefined;
  cause?: unknown;
}

/** The base of every error of this package. The message names the cause. */
export class HoldfastError extends Error {
  override name = 'HoldfastError';
  /** The server's stable code for the cause, if there is one. */
  declare readonly code?: string;

  constructor(message: string, options: HoldfastErrorOptions = {}) {
    super(message, options);
    if (options.code !== undefined) this.code = options.code;
  }
}

/** A tool, a key or an option cannot be used as it was given. */
export class DefinitionError extends HoldfastError {
  override name = 'DefinitionError';
}

/** There is no binary, or the private server refused to start. */
export class ServerStartError extends HoldfastError {
  override name = 'ServerStartError';
}

/** The server cannot be reached, or has ended. */
export class ServerUnavailableError extends HoldfastError {
  override name = 'ServerUnavailableError';
}

/** The agent was closed before a call, or while the call waited. */
export class AgentClosedError extends HoldfastError {
  override name = 'AgentClosedError';
}

/** A tool failed. Throw one in a tool to give the model only the message, with nothing logged. */
export class ToolError extends HoldfastError {
  override name = 'ToolError';
}

/** An execution, and the user who was acted for, by which a later call finds it again. */
export type UserExecution = Omit<Execution, 'user'> & { user: string | null };

/** The execution failed. Pass `result` to `retry`. */
export class ExecutionFailedError extends HoldfastError {
  override name = 'ExecutionFailedError';

  constructor(readonly result: UserExecution) {
    super(`execution ${result.id} failed: ${result.error?.message}`, { code: result.error?.code });
  }
}

/** The answer fits the JSON Schema of `response_format`, but the schema's own validation refused it. */
export class InvalidOutputError extends HoldfastError {
  override name = 'InvalidOutputError';

  constructor(
    readonly result: UserExecution,
    issues: string,
  ) {
    super(`the answer of execution ${result.id} does not fit response_format: ${issues}`, { code: 'invalid_output' });
  }
}

/** The server refused a request. */
export class ApiError extends HoldfastError {
  override name = 'ApiError';

  constructor(
    readonly status: number,
    message: string,
    options?: HoldfastErrorOptions,
  ) {
    super(message, options);
  }
}

/** 400, 413, 415 or 422. */
export class InvalidRequestError extends ApiError {
  override name = 'InvalidRequestError';
}

/** 401. */
export class AuthenticationError extends ApiError {
  override name = 'AuthenticationError';
}

/** 403. */
export class PermissionDeniedError extends ApiError {
  override name = 'PermissionDeniedError';
}

/** 404. */
export class NotFoundError extends ApiError {
  override name = 'NotFoundError';
}

/** 409. */
export class ConflictError extends ApiError {
  override name = 'ConflictError';
}

/** The thread waits for a decision, so it takes no new input. Pass `result` to `resume` or `cancel`. */
export class ThreadInterruptedError extends ConflictError {
  override name = 'ThreadInterruptedError';

  constructor(readonly result: UserExecution) {
    const calls = result.interrupts.map((interrupt) => interrupt.name).join(', ');
    const message = `thread ${result.thread_id} waits for a decision on ${calls}; resume or cancel execution ${result.id}`;
    super(409, message, { code: 'thread_busy' });
  }
}

/** 412. */
export class PreconditionFailedError extends ApiError {
  override name = 'PreconditionFailedError';
}

/** 429. */
export class RateLimitError extends ApiError {
  override name = 'RateLimitError';
}

const ERROR_BY_STATUS: Readonly<Record<number, typeof ApiError>> = {
  400: InvalidRequestError,
  401: AuthenticationError,
  403: PermissionDeniedError,
  404: NotFoundError,
  409: ConflictError,
  412: PreconditionFailedError,
  413: InvalidRequestError,
  415: InvalidRequestError,
  422: InvalidRequestError,
  429: RateLimitError,
};

/** Whether a status says that the server, or a proxy's way to it, is unavailable for the time being. */
export function isOutage(status: number): boolean {
  return status === 408 || status === 502 || status === 503 || status === 504;
}

/** Returns the error for an answer that is no success. */
export function errorOfAnswer(status: number, body: string): HoldfastError {
  const problem = parseProblem(body);
  const options = { code: problem?.code };
  const message = problem?.detail ?? describeForeignAnswer(status, body);
  if (isOutage(status)) return new ServerUnavailableError(message, options);
  return new (ERROR_BY_STATUS[status] ?? ApiError)(status, message, options);
}

export function describeForeignAnswer(status: number, body: string): string {
  return `the answer, HTTP ${status}, is not one of Holdfast's API: ${JSON.stringify(body.slice(0, MAX_QUOTED_CHARACTERS))}`;
}

/** Returns the error for input that the package refuses without asking the server. */
export function invalidRequest(message: string): InvalidRequestError {
  return new InvalidRequestError(422, message, { code: 'invalid_request' });
}

/** Returns the message of whatever was thrown. */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

function parseProblem(body: string): Schemas['Problem'] | undefined {
  try {
    const parsed = JSON.parse(body) as Schemas['Problem'];
    return typeof parsed.code === 'string' && typeof parsed.detail === 'string' ? parsed : undefined;
  } catch {
    return undefined;
  }
}
