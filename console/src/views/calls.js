// How calls are named in a line.

/** @import {Args} from '../data/types.js' */
/** @import {IconName} from '../ui/icons.js' */

/** @type {Map<string, [IconName, string, string?]>} A built-in tool's icon, its label, and the argument that says most. */
const TOOLS = new Map([
  ['ask_human', ['message', 'Ask', 'question']],
  ['delete', ['trash', 'Delete', 'file_path']],
  ['edit_file', ['edit', 'Edit', 'file_path']],
  ['execute', ['terminal', 'Run', 'command']],
  ['glob', ['search', 'Find', 'pattern']],
  ['grep', ['search', 'Search', 'pattern']],
  ['ls', ['folder', 'List', 'path']],
  ['read_file', ['file', 'Read', 'file_path']],
  ['task', ['agent', 'Delegate', 'description']],
  ['write_file', ['edit', 'Write', 'file_path']],
  ['write_todos', ['plan', 'Update the plan']],
]);

export const DECIDED = { approve: 'Approved', edit: 'Approved with edits', reject: 'Rejected', respond: 'Answered' };

/** @param {string} name */
export const iconOf = (name) => TOOLS.get(name)?.[0] ?? 'tool';

/**
 * @param {string} name
 * @param {Args} args
 */
export function describe(name, args) {
  const [, label = name, main] = TOOLS.get(name) ?? [];
  const subject = main ? args[main] : Object.values(args).find((value) => typeof value === 'string');
  return {
    label: name === 'task' && typeof args.subagent_type === 'string' ? args.subagent_type : label,
    subject: typeof subject === 'string' ? subject.slice(0, 200).replaceAll('\n', ' ') : '',
  };
}
