// The types of hooks that are functions: what each is told, and what it may answer.

import type { Context } from './context.js';

interface HookEventBase<Point> {
  hook: Point;
  agent: string;
  subagent_name: string | null;
  user: string | null;
  thread_id: string;
  execution_id: string;
  context: Record<string, unknown>;
}

export interface HookMessage {
  role: string;
  content: unknown;
  [field: string]: unknown;
}

export interface HookToolCall {
  id: string;
  name: string;
  args: Record<string, unknown>;
}

interface CallFields {
  name: string;
  args: Record<string, unknown>;
  tool_call_id: string;
}

interface Denial {
  decision: 'deny';
  reason?: string;
}

/** For each point, the fields of its event and its answer. */
interface HookPoints {
  before_tool: {
    event: CallFields;
    answer: { decision: 'allow' | 'ask' | 'deny'; reason?: string };
  };
  after_tool: {
    event: CallFields & { content: string; is_error: boolean };
    answer: { content?: string; is_error?: boolean } | Denial;
  };
  before_model: {
    event: { system: string; messages: HookMessage[]; tools: string[] };
    answer: { system?: string; messages?: HookMessage[]; tools?: string[] } | Denial;
  };
  after_model: {
    event: { content: string; tool_calls: HookToolCall[] };
    answer: { content?: string; tool_calls?: HookToolCall[] } | Denial;
  };
  before_stop: {
    event: { output: string };
    answer: { decision: 'allow' | 'deny'; reason?: string };
  };
}

export type HookPoint = keyof HookPoints;

export type HookEvent<Point extends HookPoint> = HookEventBase<Point> & HookPoints[Point]['event'];

/** Returning nothing changes nothing. */
export type HookAnswer<Point extends HookPoint> = HookPoints[Point]['answer'] | null | undefined | void;

/** A hook that throws counts as a command that exits with an error. */
export type HookFunction<Point extends HookPoint> = (
  event: HookEvent<Point>,
  ctx: Context,
) => HookAnswer<Point> | Promise<HookAnswer<Point>>;

export type Hook<Point extends HookPoint> =
  | HookFunction<Point>
  | ({ tools?: readonly string[]; timeout?: number } & (
      | { worker: HookFunction<Point> | string }
      | { command: readonly string[] }
      | { url: string; headers?: Readonly<Record<string, string>> }
    ));

export type Hooks = { [Point in HookPoint]?: readonly Hook<Point>[] };
