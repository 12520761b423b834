// The types of the keys of `agent.yaml`. They are spelt as they are there, and the server checks their values.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec';
import type { Decision } from '../client/types.js';
import type { Hooks } from './hooks.js';
import type { LangChainTool } from './langchain.js';
import type { JsonSchema } from './schema.js';
import type { Tool } from './tool.js';

/** A table of keys, which the page on agents describes. */
type Table = { readonly [key: string]: unknown };

/** Each key may also be `undefined`, which counts as absent. */
type Optional<Keys> = { [Key in keyof Keys]?: Keys[Key] | undefined };

/** A function, a name from the tool registry, or a definition as in `agent.yaml`. */
export type ToolEntry = Tool | LangChainTool | string | Table;

export type ApprovalRule =
  | boolean
  | {
      allowed_decisions?: readonly Decision['type'][];
      timeout?: number | false;
      /** The groups whose members decide, in place of the user who asked. */
      reviewers?: readonly string[];
    };

/** US dollars for a million tokens. */
export type Rates = { input: number; output: number; cached?: number; cache_write?: number };

export type Price = Rates & { long_context?: Rates & { above: number } };

/** The keys that the main agent and subagents have in common. */
interface CommonKeys {
  description: string;
  /** `provider:name`, or the long form. */
  model: string | (Table & { price?: Price | undefined; api_key_secret?: string | undefined });
  /** An entry of the agent registry to start from. With `url`, it is the served agent that is the template. */
  use: string;
  options: Table;
  system_prompt: string;
  features: { deep_agent?: boolean; download_files?: boolean; run_tools?: boolean };
  auto_approve: boolean;
  interrupt_on: Readonly<Record<string, ApprovalRule>>;
  human_supervised: boolean;
  /** The tools that are always attached. */
  tools: readonly ToolEntry[];
  /** The tools that are loaded on demand. */
  catalog: readonly ToolEntry[];
  mcp_servers: Readonly<Record<string, Table>>;
  subagents: readonly (Subagent | RemoteSubagent | string)[];
  hooks: Hooks;
  memory: readonly string[];
  discover_memory: boolean;
  permissions: readonly Table[];
  sandbox: Table;
  web: Table;
  /** With `url`, the local folders among them are uploaded. */
  skills: readonly (string | Table)[];
  discover_skills: boolean;
  user_skills_dir: string;
  limits: {
    max_steps?: number;
    max_tokens?: number;
    max_seconds?: number;
    max_cost?: number;
    approval_timeout?: number | false;
  };
}

/** The keys that belong to the thread, which only the main agent may have. */
interface ThreadKeys {
  /** To users outside these groups, the agent does not exist. */
  access: { groups: readonly string[] };
  workspace: string | Table;
  /** With `effects`, the agent works on a copy of each writable host folder, and a person approves the diff. */
  review: 'calls' | 'effects';
  setup: string;
  mounts: Readonly<Record<string, Table>>;
  context_schema: Readonly<Record<string, Table>>;
}

export type ResponseFormat<Output> =
  StandardSchemaV1<unknown, Output> | StandardJSONSchemaV1<Output, unknown> | JsonSchema;

export interface Subagent extends Optional<CommonKeys> {
  name?: string;
  response_format?: ResponseFormat<unknown>;
  capture_output?: boolean;
  /** Each task works on its own fork of the files, which is merged when it returns. */
  isolated?: boolean;
}

/** A subagent on another server. */
export type RemoteSubagent = Table & { name: string; url: string };

export interface AgentKeys<Output> extends Optional<CommonKeys & ThreadKeys> {
  /** Up to 64 of `A-Za-z0-9._-`, beginning with a letter or a digit. */
  name: string;
  /** The schema of the final answer. A Standard Schema also gives `structured_output` its type. */
  response_format?: ResponseFormat<Output> | undefined;
}
