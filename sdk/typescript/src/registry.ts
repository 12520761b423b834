// Lists the registries and calls a tool, with no model and no server. Each function runs the binary once.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { binary, cannotRunBinary, flag } from './binary.js';
import { PLAIN_OBJECT, SIGNAL, STRING, checkOptions, checkValue } from './client/arguments.js';
import { HoldfastError, ToolError } from './client/errors.js';
import { stringify } from './client/json.js';
import type { Abortable } from './client/types.js';

export interface RegistryAgent {
  name: string;
  aliases: string[];
  description: string;
  supervisor: boolean;
  /** The keys that its `options` may have. */
  options: string[];
  available: boolean;
  /** What it lacks on this machine, each as a sentence with the remedy. */
  lacks: string[];
}

export interface RegistryTool {
  name: string;
  description: string;
  /** Whether the agent has it attached, or in its catalog. */
  place: string;
  tags: string[];
  available: boolean;
  /** What it lacks on this machine, each as a sentence with the remedy. */
  lacks: string[];
}

export interface RegistryOptions extends Abortable {
  /** An `agent.yaml`, its folder, or a name from `listAgents`. The default is `./agent.yaml`, else a built-in agent. */
  agent?: string | undefined;
}

/** Lists the agent registry. */
export async function listAgents(options: Abortable = {}): Promise<RegistryAgent[]> {
  checkOptions(options, { signal: SIGNAL });
  return (await runBinary<{ items: RegistryAgent[] }>(['agents', 'list', '--json'], options)).items;
}

/** Lists an agent's tools, with what each lacks. With `tags`, it lists those that have all of them. */
export async function listTools(
  options: RegistryOptions & { tags?: readonly string[] | undefined } = {},
): Promise<RegistryTool[]> {
  checkOptions(options, { agent: STRING, tags: { expected: 'a list', accepts: Array.isArray }, signal: SIGNAL });
  const { agent, tags = [], signal } = options;
  const flags = [...flag('agent', agent), ...tags.flatMap((tag) => flag('tag', tag))];
  const listing = await runBinary<{ agents: { tools: RegistryTool[] }[] }>(['tools', 'list', '--json', ...flags], {
    signal,
  });
  return listing.agents[0]?.tools ?? [];
}

/** Runs one tool, and returns its result. `workspace` is the host folder that it sees at `/workspace`. */
export async function callTool(
  name: string,
  args: Readonly<Record<string, unknown>> = {},
  options: RegistryOptions & { workspace?: string | undefined } = {},
): Promise<string> {
  checkValue("the tool's name", name, STRING);
  checkValue('the arguments', args, PLAIN_OBJECT);
  checkOptions(options, { agent: STRING, workspace: STRING, signal: SIGNAL });
  const { agent, workspace, signal } = options;
  const command = [
    'tools',
    'call',
    '--json',
    ...flag('agent', agent),
    ...flag('workspace', workspace),
    '--',
    name,
    '-',
  ];
  const input = stringify(args);
  const { content, error } = await runBinary<{ content: string; error: { code: string } | null }>(command, {
    input,
    signal,
  });
  if (error) throw new ToolError(content, { code: error.code });
  return content;
}

/** Returns the JSON that the command printed. A command that prints none has failed, and says why on stderr. */
async function runBinary<Json>(args: string[], { input, signal }: Abortable & { input?: string }): Promise<Json> {
  const child = spawn(binary(), args, { signal });
  // A command that ends early breaks this pipe, and its output tells why.
  child.stdin.on('error', () => {}).end(input);
  const outputs = Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
  const [stdout, stderr] = await outputs.catch((error: Error) => {
    signal?.throwIfAborted();
    throw cannotRunBinary(error);
  });
  try {
    return JSON.parse(stdout) as Json;
  } catch {
    const cause = stderr.trim() || `it ended with ${child.signalCode ?? `exit code ${child.exitCode}`}`;
    throw new HoldfastError(`holdfast ${args[0]} ${args[1]} failed: ${cause}`);
  }
}
