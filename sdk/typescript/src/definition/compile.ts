// Parts an agent's keys into the JSON that the server is sent and the functions that stay in this process.

import { describe, isPlainObject } from '../client/arguments.js';
import { DefinitionError } from '../client/errors.js';
import type { WorkerFunction } from './context.js';
import { isLangChainTool } from './langchain.js';
import { isStandard, toJsonSchema } from './schema.js';
import { Tool, tool } from './tool.js';

const MAX_NAME_LENGTH = 64;
/** This is how deep the server lets JSON nest. It also stops keys that contain themselves. */
const MAX_DEPTH = 64;

/** How to write the keys to which other libraries give an object or a function. */
const FORMS = new Map([
  ['model', "model: 'provider:name'"],
  ['tools', 'tools: [tool({ name, description, parameters, run })]'],
  ['hooks', 'hooks: { before_tool: [check] }'],
  ['subagents', 'subagents: [{ name, description, tools }]'],
  ['context_schema', "context_schema: { tenant: { type: 'string', required: true } }"],
]);

type Keys = Record<string, unknown>;

export interface CompiledAgent {
  /** The keys of `agent.yaml`, as plain JSON. */
  definition: Keys;
  /** The tools and the hooks, by the names under which their calls are claimed. */
  functions: ReadonlyMap<string, WorkerFunction>;
}

export function compile(keys: object): CompiledAgent {
  const collector = new FunctionCollector();
  const converted = mapAgents({ ...keys }, (agent) => collector.convert(agent));
  return { definition: copyJson(converted, []) as Keys, functions: collector.functions };
}

/**
 * Returns a copy in which `change` has been applied to the keys of the agent and of each subagent. The `options` of a
 * registry's agent hold such keys too.
 */
export function mapAgents(keys: Keys, change: (keys: Keys) => Keys, depth = 0): Keys {
  if (depth > MAX_DEPTH) throw new DefinitionError('the subagents nest too deeply, or contain themselves');
  const changed = { ...change(keys) };
  const visit = (value: unknown) => (isPlainObject(value) ? mapAgents(value, change, depth + 1) : value);
  for (const key of ['subagents', 'options', 'workers', 'deepagent']) {
    const value = changed[key];
    if (value !== undefined) changed[key] = Array.isArray(value) ? value.map(visit) : visit(value);
  }
  return changed;
}

/** Puts a worker tool or a worker hook in the place of each function, and keeps the function. */
class FunctionCollector {
  readonly functions = new Map<string, WorkerFunction>();
  /** What each name was made from, since one tool may be given to several subagents. */
  readonly #sources = new Map<string, unknown>();
  #hookCount = 0;

  convert(keys: Keys): Keys {
    const converted = { ...keys };
    for (const list of ['tools', 'catalog']) {
      const entries = keys[list];
      if (Array.isArray(entries)) converted[list] = entries.map((entry) => this.#convertTool(entry));
    }
    if (isPlainObject(keys.hooks)) {
      const points = Object.entries(keys.hooks).map(([point, hooks]) => {
        return [point, Array.isArray(hooks) ? hooks.map((hook) => this.#convertHook(point, hook)) : hooks];
      });
      converted.hooks = Object.fromEntries(points);
    }
    if (isStandard(keys.response_format)) {
      converted.response_format = toJsonSchema(keys.response_format, 'response_format');
    }
    return converted;
  }

  #convertTool(entry: unknown): unknown {
    if (typeof entry === 'function' || (isPlainObject(entry) && typeof entry.run === 'function')) {
      const name = typeof entry.name === 'string' && entry.name ? entry.name : 'a function';
      throw new DefinitionError(
        `${name} is no tool yet; make it one with tool({ name, description, parameters, run })`,
      );
    }
    const made = isLangChainTool(entry) ? tool(entry, {}) : entry;
    if (!(made instanceof Tool)) return entry;
    this.#keep(made.name, entry, (args, ctx) => made.call(args, ctx));
    return made.definition;
  }

  #convertHook(point: string, hook: unknown): unknown {
    const keys = typeof hook === 'function' ? { worker: hook } : hook;
    if (!isPlainObject(keys) || typeof keys.worker !== 'function') return hook;
    // The name must be the same in each process that runs this program, and in each run of it.
    const parts = [point, ++this.#hookCount, keys.worker.name.replace(/\W/g, '')];
    const name = parts.filter(Boolean).join('-').slice(0, MAX_NAME_LENGTH);
    this.#keep(name, hook, keys.worker as WorkerFunction);
    return { ...keys, worker: name };
  }

  #keep(name: string, source: unknown, run: WorkerFunction): void {
    if (this.#sources.has(name) && this.#sources.get(name) !== source) {
      throw new DefinitionError(`two different tools are named ${name}; an agent and its subagents share the names`);
    }
    this.#sources.set(name, source);
    this.functions.set(name, run);
  }
}

/** Copies plain data. `JSON.stringify` would drop a misplaced function in silence, and it may be a guard. */
function copyJson(value: unknown, path: readonly string[]): unknown {
  if (path.length > MAX_DEPTH) throw new DefinitionError(`${path[0]} nests too deeply, or contains itself`);
  if (value === null || typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value)) return value;
  if (Array.isArray(value)) return value.map((item, index) => copyJson(item, [...path, String(index)]));
  if (isPlainObject(value)) {
    const given = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(given.map(([key, item]) => [key, copyJson(item, [...path, key])]));
  }
  const form = FORMS.get(path[0]!);
  const remedy = form ? `; write it as in ${form}` : '';
  throw new DefinitionError(`${path.join('.')} is ${describe(value)}, which cannot be sent to the server${remedy}`);
}
