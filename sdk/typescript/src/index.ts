// The entry `holdfast`, for Node. `Agent` and `tool` are the place to begin, and `Client` has the rest of the API.

export { Agent, type AgentOptions } from './agent.js';
export {
  AgentClosedError,
  ExecutionFailedError,
  InvalidOutputError,
  ServerStartError,
  ThreadInterruptedError,
  ToolError,
  type UserExecution,
} from './client/errors.js';
export * from './client/index.js';
export type { Context } from './definition/context.js';
export type * from './definition/hooks.js';
export type * from './definition/keys.js';
export type { LangChainTool } from './definition/langchain.js';
export { withJsonSchema, type JsonSchema, type Schema } from './definition/schema.js';
export { tool, type LangChainToolOptions, type Tool, type ToolOptions, type ToolSettings } from './definition/tool.js';
export type { Logger } from './logger.js';
export { callTool, listAgents, listTools, type RegistryAgent, type RegistryTool } from './registry.js';
export type {
  ExecutionRef,
  FollowOptions,
  Input,
  Result,
  RunOptions,
  StartOptions,
  UserOptions,
} from './run-options.js';
