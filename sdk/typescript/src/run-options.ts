// What the methods of an agent take and give.

import { FUNCTION, PLAIN_OBJECT, SIGNAL, STRING, checkOptions, checkValue } from './client/arguments.js';
import type { Kind, Kinds } from './client/arguments.js';
import { invalidRequest, type UserExecution } from './client/errors.js';
import type { Abortable, DecisionInput, Idempotent, Interrupt, StartRequest } from './client/types.js';
import { USER, type User } from './client/user.js';

/** Text, or a list of messages. */
export type Input = StartRequest['input'];

/** A result, or an execution's id. An id needs `user` among the options if the execution is a user's. */
export type ExecutionRef = string | { id: string; user?: string | null | undefined };

/** An execution that has paused or ended, as the API gives it. It is plain data, so it can be stored and resumed later. */
export type Result<Output = unknown> = Omit<UserExecution, 'status' | 'structured_output'> & {
  status: 'completed' | 'interrupted' | 'cancelled';
  /** The answer of a completed execution with a `response_format`, unless a `return_direct` tool gave the answer. */
  structured_output: Output | undefined;
};

export interface UserOptions extends Abortable {
  /** The user to act for. Each user has threads of their own. A result keeps only the name. */
  user?: string | User | null | undefined;
}

export interface FollowOptions extends UserOptions {
  /** Decides each interrupt that has no `reviewers`. A pause that waits only for reviewers is returned. */
  onInterrupt?: ((interrupt: Interrupt) => DecisionInput | Promise<DecisionInput>) | undefined;
}

export interface StartOptions extends UserOptions, Idempotent {
  /** The conversation. The default is a new one. */
  thread?: string | undefined;
  /** Files to write first, by their paths. A relative path starts at `/workspace`. */
  files?: Readonly<Record<string, string | Uint8Array>> | undefined;
  /** Values for `{context.NAME}` and `ctx.context`. */
  context?: Readonly<Record<string, unknown>> | undefined;
  /** With `join`, the default, the same request again gets the unfinished execution, and another waits for its end. */
  onBusy?: NonNullable<StartRequest['on_busy']> | undefined;
  metadata?: Readonly<Record<string, unknown>> | undefined;
  limits?: StartRequest['limits'] | undefined;
  webhook?: string | undefined;
}

export interface RunOptions extends StartOptions, FollowOptions {}

export const USER_OPTIONS: Kinds<UserOptions> = { user: USER, signal: SIGNAL };
export const FOLLOW_OPTIONS: Kinds<FollowOptions> = { onInterrupt: FUNCTION, ...USER_OPTIONS };
export const WATCH_OPTIONS = { after: { expected: "an event's id", accepts: Number.isInteger }, ...FOLLOW_OPTIONS };
export const READ_OPTIONS = {
  encoding: { expected: "'utf8'", accepts: (encoding: unknown) => /^utf-?8$/i.test(String(encoding)) },
  ...USER_OPTIONS,
};
export const START_OPTIONS: Kinds<StartOptions> = {
  thread: STRING,
  files: { ...PLAIN_OBJECT, expected: "an object, as in { 'notes.txt': text }" },
  context: PLAIN_OBJECT,
  onBusy: STRING,
  idempotencyKey: STRING,
  metadata: PLAIN_OBJECT,
  limits: PLAIN_OBJECT,
  webhook: STRING,
  ...USER_OPTIONS,
};
export const RUN_OPTIONS: Kinds<RunOptions> = { ...START_OPTIONS, ...FOLLOW_OPTIONS };

const INPUT: Kind = {
  expected: "text, or a list of messages such as { role: 'user', content }",
  accepts: (input) => typeof input === 'string' || Array.isArray(input),
};
const EXECUTION: Kind = {
  expected: "a result or an execution's id",
  accepts: (execution) =>
    typeof execution === 'string' || typeof (execution as { id?: unknown } | null)?.id === 'string',
};

export function idOf(execution: ExecutionRef): string {
  return typeof execution === 'string' ? execution : execution.id;
}

/**
 * Checks the arguments of a method that takes an execution, and returns its options with the user to act for. A `user`
 * among the options beats the result's, so a stored result cannot make a caller act for someone else.
 */
export function withOwner<Options extends UserOptions>(
  execution: ExecutionRef,
  options: Options,
  kinds: Kinds<UserOptions>,
): Options {
  checkValue('the execution', execution, EXECUTION);
  checkOptions(options, kinds);
  return typeof execution === 'string' || options.user !== undefined ? options : { ...options, user: execution.user };
}

export function toStartRequest(input: Input, options: StartOptions, kinds: Kinds<StartOptions>): StartRequest {
  checkValue('the input', input, INPUT);
  checkOptions(options, kinds);
  const { thread, files, context, metadata, limits, webhook } = options;
  // A key of the caller's own tells two like requests apart, so they must not join each other's unnamed threads.
  const onBusy = options.onBusy ?? (thread === undefined && options.idempotencyKey ? 'reject' : 'join');
  const encoded = Object.entries(files ?? {}).map(([path, content]) => [path, encodeFile(path, content)] as const);
  return {
    input,
    on_busy: onBusy,
    ...(thread !== undefined && { thread_id: thread }),
    ...(files && { files: Object.fromEntries(encoded) }),
    ...(context && { context }),
    ...(metadata && { metadata }),
    ...(limits && { limits }),
    ...(webhook !== undefined && { webhook }),
  };
}

function encodeFile(path: string, content: string | Uint8Array): string | { base64: string } {
  if (typeof content === 'string') return content;
  if (!ArrayBuffer.isView(content)) throw invalidRequest(`the file ${path} must be a string or a Uint8Array`);
  return { base64: Buffer.from(content.buffer, content.byteOffset, content.byteLength).toString('base64') };
}
