// Folders, scripted models and agents that are cleared away after their test.

import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import type { TestContext } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Agent, tool, type AgentOptions, type Context, type Logger, type ToolSettings } from 'holdfast';

export const PACKAGE = fileURLToPath(new URL('../..', import.meta.url));
export const REPOSITORY = resolve(PACKAGE, '../..');
export const BINARY = resolve(process.env.HOLDFAST_BIN ?? join(REPOSITORY, 'target/debug/holdfast'));

const CONDITION_TIMEOUT_MS = 30_000;

const root = mkdtempSync(join(tmpdir(), 'holdfast-typescript-'));
process.on('exit', () => rmSync(root, { recursive: true, force: true, maxRetries: 5 }));

// No test may see the settings, the skills or the data of whoever runs it.
for (const name of Object.keys(process.env)) {
  if (name.startsWith('HOLDFAST_')) delete process.env[name];
}
process.env.HOLDFAST_BIN = BINARY;
process.env.XDG_DATA_HOME = join(root, 'data');

/** Makes a folder with these files. */
export function folder(files: Record<string, string | Uint8Array> = {}): string {
  const made = mkdtempSync(join(root, 'test-'));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(made, name)), { recursive: true });
    writeFileSync(join(made, name), content);
  }
  return made;
}

export interface Reply {
  text?: string;
  calls?: { name: string; args: object }[];
  delay_ms?: number;
}

/** The replies to each input, by a word of the input. */
export type Script = Record<string, Reply[]>;

export const DONE: Reply = { text: 'Done.' };

export function call(name: string, args: object = {}): Reply {
  return { calls: [{ name, args }] };
}

export function scripted(script: Script): string {
  const entries = Object.entries(script).map(([when, replies]) => ({ when, replies }));
  return `scripted:${join(folder({ 'replies.json': JSON.stringify(entries) }), 'replies.json')}`;
}

export const SILENT: Logger = { warn() {}, error() {} };

/** Returns an agent with a private server, or with `url` one on that server. */
export function testAgent<Output>(t: TestContext, options: Partial<AgentOptions<Output>>): Agent<Output> {
  const agent = new Agent({ name: 'helper', dataDir: folder(), discover_skills: false, logger: SILENT, ...options });
  t.after(() => agent.close());
  return agent;
}

/** Returns a tool that takes any arguments. */
export function simpleTool(name: string, run: (ctx: Context) => unknown, settings: ToolSettings = {}) {
  return tool({ name, description: 'A tool.', parameters: { type: 'object' }, ...settings, run: (_, ctx) => run(ctx) });
}

/** Returns the content and the error's code of each tool result of a thread. */
export async function toolResults(agent: Agent, thread: string, user?: string) {
  const { items } = await (await agent.client({ user })).listMessages(thread);
  const results = items.filter((message) => message.role === 'tool');
  return results.map(({ content, outcome }) => ({ content, error: outcome?.error?.code }));
}

export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const collected = [];
  for await (const item of items) collected.push(item);
  return collected;
}

export async function eventually(condition: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = Date.now() + CONDITION_TIMEOUT_MS;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`this never held: ${condition.toString()}`);
    await setTimeout(10);
  }
}

/** A promise that the test fulfils. */
export function gate<Value = void>() {
  let open!: (value: Value) => void;
  const opened = new Promise<Value>((resolve) => (open = resolve));
  return { open, opened };
}
