/** What a tool or a hook is told about its call. It comes from the server, and never from the model. */
export interface Context {
  /** The user whose thread this is, or null for the nameless user. */
  readonly user: string | null;
  readonly threadId: string;
  readonly executionId: string;
  /** The subagent that made the call, or null for the main agent. */
  readonly subagentName: string | null;
  /** It is unique, and the same after a crash, so it serves as an idempotency key. */
  readonly callId: string;
  /** How often the call has been claimed, counting this time. */
  readonly attempt: number;
  /** The request's `context`. */
  readonly context: Readonly<Record<string, unknown>>;
  /** Aborted once the call has been cancelled or has timed out, and when closing the agent cannot wait any longer. */
  readonly signal: AbortSignal;
}

/** A tool or a hook, as the worker calls it. */
export type WorkerFunction = (args: unknown, ctx: Context) => unknown;
