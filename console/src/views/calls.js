// How calls, and the ways in which they end, are named in a line.

/** @import {Args, Message, Outcome} from '../data/types.js' */
/** @import {IconName} from '../ui/icons.js' */
import { textOf } from '../data/words.js';

/** @type {Map<string, [IconName, string, string?]>} A built-in tool's icon, its label, and the argument that says most. */
const TOOLS = new Map([
  ['ask_human', ['message', 'Ask', 'question']],
  ['delete', ['trash', 'Delete', 'file_path']],
  ['edit_file', ['edit', 'Edit', 'file_path']],
  ['execute', ['terminal', 'Run', 'command']],
  ['glob', ['search', 'Find', 'pattern']],
  ['grep', ['search', 'Search', 'pattern']],
  ['ls', ['folder', 'List', 'path']],
  ['process', ['terminal', 'Process', 'input']],
  ['read_file', ['file', 'Read', 'file_path']],
  ['task', ['agent', 'Delegate', 'description']],
  ['web_fetch', ['download', 'Fetch', 'url']],
  ['web_search', ['search', 'Search the web', 'query']],
  ['write_changes', ['folder', 'Write the changes']],
  ['write_file', ['edit', 'Write', 'file_path']],
  ['write_todos', ['plan', 'Update the plan']],
]);

export const DECIDED = {
  approve: 'Approved',
  approve_always: 'Approved for this thread',
  edit: 'Approved with edits',
  reject: 'Rejected',
  respond: 'Answered',
};

/** @param {string} name */
export const iconOf = (name) => TOOLS.get(name)?.[0] ?? 'tool';

/**
 * @param {string} name
 * @param {Args} args
 */
export function describe(name, args) {
  const [, label = name, main] = TOOLS.get(name) ?? [];
  const subject = main ? args[main] : Object.values(args).find((value) => typeof value === 'string');
  const detail = name === 'process' ? ` ${args.id ?? ''}`.trimEnd() : '';
  return {
    label: name === 'task' && typeof args.subagent_type === 'string' ? args.subagent_type : label + detail,
    subject: typeof subject === 'string' ? subject.slice(0, 200).replaceAll('\n', ' ') : '',
  };
}

/** The errors that a call's line names, by their codes. */
const FAILURES = new Map([
  ['outcome_unknown', 'Outcome unknown'],
  ['policy_denied', 'Not allowed'],
  ['process_lost', 'Lost'],
  ['timeout', 'Timed out'],
]);

/**
 * How a call ended. There is no answer for one that simply ran and succeeded.
 * @param {string} name
 * @param {Pick<Message, 'status' | 'content'>} result
 * @param {Outcome} outcome
 * @returns {{text: string, isFailure: boolean} | undefined}
 */
export function endingOf(name, result, { started, decision, expired, error }) {
  const failure = (/** @type {string} */ text) => ({ text, isFailure: true });
  if (expired) return failure('Not answered in time');
  if (!started && decision === 'reject') return failure('Rejected');
  if (!started && decision === 'respond')
    return { text: name === 'ask_human' ? 'Answered' : 'Answered, not run', isFailure: false };
  if (error?.code === 'cancelled') return { text: started ? 'Stopped' : 'Stopped, not started', isFailure: false };
  if (result.status === 'error') return failure(FAILURES.get(error?.code ?? '') ?? (started ? 'Error' : 'Not run'));
  const lastWords = ['execute', 'process'].includes(name) ? textOf(result.content).slice(-80) : '';
  if (name === 'process' && /\[Stopped\]\n\[Exit code \d+\]$/.test(lastWords))
    return { text: 'Stopped', isFailure: false };
  const early = /\[It has already ended, with exit code ([1-9]\d*)\]\n\[Running as process \d+\]$/.exec(lastWords);
  if (early) return failure(`Exit code ${early[1]}`);
  const exit = /\[(Exit code [1-9]\d*|Killed by signal \d+)\]\s*$/.exec(lastWords);
  return exit ? failure(exit[1]) : undefined;
}
