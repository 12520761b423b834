// What the methods of an agent take and give.

import { invalidRequest, type UserExecution } from './client/errors.js';
import type { Abortable, DecisionInput, Idempotent, Interrupt, StartRequest } from './client/types.js';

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
  /** The user to act for. Each user has threads of their own. */
  user?: string | null | undefined;
}

export interface FollowOptions extends UserOptions {
  /** Decides each interrupt, so that the execution goes on to its end. */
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

/** A misspelt option must not pass in silence: without `thread` or `user`, the input would go to the wrong place. */
const RUN_OPTIONS: Record<keyof RunOptions, true> = {
  thread: true,
  files: true,
  context: true,
  user: true,
  onInterrupt: true,
  onBusy: true,
  idempotencyKey: true,
  metadata: true,
  limits: true,
  webhook: true,
  signal: true,
};

export function toStartRequest(input: Input, options: StartOptions): StartRequest {
  const unknown = Object.keys(options).find((option) => !Object.hasOwn(RUN_OPTIONS, option));
  if (unknown) throw invalidRequest(`${unknown} is no option; there are ${Object.keys(RUN_OPTIONS).join(', ')}`);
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
