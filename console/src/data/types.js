// What the console reads of the API. openapi/holdfast.json has the rest.

/**
 * @typedef {Record<string, unknown>} Args
 * @typedef {{id: string, name: string, args: Args}} ToolCall
 * @typedef {{type: 'text', text: string} | {type: 'image' | 'file', media_type: string, data: string}} Block
 * @typedef {{content: string, status: 'pending' | 'in_progress' | 'completed'}} Todo
 * @typedef {'approve' | 'edit' | 'reject' | 'respond'} DecisionKind
 * @typedef {'call' | 'tool'} Scope
 * @typedef {{type: DecisionKind | 'approve_always', args?: Args, message?: string, scope?: Scope}} Decision
 * @typedef {{id: string, tool: string, scope: Scope, args: Args | null, subagent_name: string | null,
 *   guarded_path?: string}} StandingApproval
 * @typedef {{path: string, kind: 'file' | 'folder' | 'link' | 'other', size: number}} FileInfo
 * @typedef {{path: string, change: string, kind: string, patch: string | null}} FileDiff
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {'user' | 'assistant' | 'tool'} role
 * @property {string | Block[]} content
 * @property {string} [reasoning]
 * @property {ToolCall[]} tool_calls
 * @property {string | null} [tool_call_id]
 * @property {'ok' | 'error' | null} [status]
 * @property {string} [execution_id]
 * @property {string} [checkpoint_id]
 * @property {Outcome} [outcome]
 */

/**
 * @typedef {object} Outcome What happened to a call.
 * @property {boolean} started
 * @property {Args | null} [args] They take the place of the model's.
 * @property {DecisionKind | null} [decision]
 * @property {string | null} [decided_by]
 * @property {boolean} [expired]
 * @property {string} [approval_id]
 * @property {{code: string} | null} [error]
 */

/**
 * @typedef {object} Thread
 * @property {string} id
 * @property {string | null} agent
 * @property {'idle' | 'busy' | 'interrupted'} status
 * @property {Args} metadata
 * @property {string} created_at
 * @property {string} updated_at
 */

/**
 * @typedef {object} Interrupt
 * @property {string} id
 * @property {'approval' | 'question' | 'client_tool' | 'authorization' | 'elicitation' | 'changes'} kind
 * @property {string} tool_call_id
 * @property {string} name
 * @property {Args} args
 * @property {string | null} subagent_name
 * @property {DecisionKind[]} allowed_decisions
 * @property {string | null} preview
 * @property {string[]} [paths]
 * @property {ChangeSummary} [changes]
 * @property {string[]} [hosts]
 * @property {Scope[]} [scopes]
 * @property {string} [reason]
 * @property {string[]} [reviewers]
 * @property {string} [expires_at]
 * @property {string | null} [agent_message] Only in the server's inbox.
 * @property {string} [server]
 * @property {string} [message]
 * @property {string} [url]
 * @property {{properties?: Record<string, FormField>, required?: string[]}} [form]
 */

/**
 * @typedef {object} ChangeSummary
 * @property {number} files
 * @property {number} additions
 * @property {number} deletions
 * @property {string[]} ignored_paths
 * @property {string[]} protected_paths
 */

/**
 * @typedef {object} OfferedFile
 * @property {string} path
 * @property {'added' | 'removed' | 'modified'} change
 * @property {number} additions
 * @property {number} deletions
 * @property {string | null} old_mode
 * @property {string | null} new_mode
 * @property {string} patch
 */

/**
 * What came of an approval of changes.
 * @typedef {{type: 'changes_written', paths: string[], files: number}
 *   | {type: 'changes_not_written', message: string, conflicts: {path: string, cause: string}[]}} WriteOutcome
 */

/**
 * One field of an MCP server's form.
 * @typedef {{enum?: string[], oneOf?: {const: string, title?: string}[], anyOf?: {const: string, title?: string}[]}} Choices
 * @typedef {Choices & {type: string, title?: string, description?: string, default?: unknown, items?: Choices}} FormField
 */

/**
 * @typedef {Interrupt & {execution_id: string, thread_id: string, user: string | null, agent: string,
 *   paused_at: string}} InboxInterrupt
 */

/**
 * @typedef {object} Execution
 * @property {string} id
 * @property {string} thread_id
 * @property {string} agent
 * @property {'queued' | 'running' | 'interrupted' | 'completed' | 'failed' | 'cancelled'} status
 * @property {Interrupt[]} interrupts
 * @property {{code: string, message: string} | null} error
 * @property {{input_tokens: number, output_tokens: number, cost_usd: number | null, partial_cost_usd?: number}} usage
 * @property {string | null} checkpoint_id
 * @property {string} updated_at
 */

/**
 * What a pause needs of its execution. `asked_by` is set where this user reviews another user's execution.
 * @typedef {Pick<Execution, 'id' | 'thread_id' | 'agent' | 'interrupts' | 'checkpoint_id' | 'updated_at'>
 *   & {asked_by?: string}} PausedExecution
 */

/**
 * @typedef {object} Checkpoint
 * @property {string} id
 * @property {string | null} parent_id
 * @property {string} kind
 * @property {boolean} abandoned
 * @property {boolean} changed_files
 * @property {string} created_at
 */

/**
 * @typedef {object} Agent
 * @property {string} name
 * @property {string | null} description
 * @property {string} model
 * @property {{shell: boolean, isolation: string | null, notes: string[]}} sandbox
 * @property {string[]} subagents
 * @property {number | null} version
 * @property {string | null} use
 * @property {string | null} error
 * @property {{point: string, kind: string}[]} [hooks]
 */

/**
 * @typedef {object} Tool
 * @property {string} name
 * @property {string} description
 * @property {boolean} approval
 * @property {boolean} attached
 * @property {boolean} available
 * @property {string[]} lacking
 */

/**
 * @typedef {object} Skills
 * @property {{name: string, description: string, path: string}[]} items
 * @property {{path: string, message: string}[]} warnings
 */

/**
 * @typedef {{parent_tool_call_id: string | null} & (
 *   | {type: 'message_delta' | 'reasoning_delta', message_id: string, text: string, offset: number}
 *   | {type: 'tool_output_delta', tool_call_id: string, text: string, offset: number}
 *   | {type: 'message_completed', message: Message}
 *   | {type: 'tool_call_started', tool_call_id: string, args: Args}
 *   | {type: 'tool_call_completed', tool_call_id: string, status: 'ok' | 'error', content: string,
 *      error: Outcome['error']}
 *   | {type: 'execution_resumed', decided_by: string | null, decisions: Record<string, DecisionKind>, expired?: true}
 *   | ({type: 'model_retry'} & Wait)
 *   | WriteOutcome
 *   | {type: 'warning', message: string}
 *   | {type: 'context_compacted' | 'execution_started'}
 *   | {type: 'execution_interrupted', interrupts: Interrupt[]}
 *   | {type: 'execution_completed' | 'execution_failed' | 'execution_cancelled'}
 * )} AgentEvent
 */

/** @typedef {{reason: string, delay_ms: number, retry_at: string}} Wait */

export {};
