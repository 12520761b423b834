// Runs LangChain.js tools. They are known by their shape, so that this package does not depend on LangChain.

import { createRequire } from 'node:module';
import { ToolError } from '../client/errors.js';
import type { Context } from './context.js';
import { isStandard } from './schema.js';

/** The part of a LangChain.js tool that Holdfast uses. */
export interface LangChainTool {
  readonly name: string;
  readonly description?: string | undefined;
  readonly schema: unknown;
  readonly returnDirect?: boolean | undefined;
  invoke(input: never, config?: never): Promise<unknown>;
}

export function isLangChainTool(value: unknown): value is LangChainTool {
  return typeof (value as Partial<LangChainTool> | null)?.invoke === 'function' && 'schema' in (value as object);
}

/**
 * Returns the tool's schema. LangChain's tools that take one string, and many older ones, have a schema of zod 3, which
 * cannot give JSON Schema. The program's own copy of LangChain converts those.
 */
export function schemaOf({ schema }: LangChainTool): unknown {
  if (!isStandard(schema) || 'jsonSchema' in schema['~standard']) return schema;
  try {
    const converter = createRequire(import.meta.url)('@langchain/core/utils/json_schema') as {
      toJsonSchema(schema: unknown): unknown;
    };
    return converter.toJsonSchema(schema);
  } catch {
    // The caller then refuses the schema, and says what to pass in its place.
    return schema;
  }
}

export async function invokeLangChainTool(tool: LangChainTool, args: unknown, ctx: Context): Promise<unknown> {
  const call = { type: 'tool_call', id: ctx.callId, name: tool.name, args };
  const configurable = { thread_id: ctx.threadId, user_id: ctx.user, holdfast: ctx };
  const output = await tool.invoke(call as never, { signal: ctx.signal, context: ctx.context, configurable } as never);
  if (typeof output !== 'object' || output === null) return output;
  if ('lg_name' in output && output.lg_name === 'Command') {
    throw new Error(`${tool.name} returned a LangGraph Command, but Holdfast has no graph state for it to change`);
  }
  if (!('tool_call_id' in output && 'content' in output)) return output;
  if ('status' in output && output.status === 'error') {
    throw new ToolError(typeof output.content === 'string' ? output.content : JSON.stringify(output.content));
  }
  return output.content;
}
