// Makes a function into a tool: a definition for the server, and a call for the worker.

import { DefinitionError, ToolError } from '../client/errors.js';
import type { Context } from './context.js';
import { invokeLangChainTool, isLangChainTool, schemaOf, type LangChainTool } from './langchain.js';
import { toJsonSchema, validate, type Infer, type JsonSchema, type Schema } from './schema.js';

const TOOL_NAME = /^[A-Za-z0-9_-]{1,64}$/;

/** The keys that any tool of `agent.yaml` may have. */
export interface ToolSettings {
  /** Whether a call waits for a person. `execute` follows the rule of the shell. */
  approval?: boolean | 'execute' | undefined;
  /** Whether a call that a crash cut is run again, with the same `callId`. */
  idempotent?: boolean | undefined;
  /** Seconds that a call may take. */
  timeout?: number | undefined;
  /** Whether its result is the agent's answer. */
  return_direct?: boolean | undefined;
  tags?: readonly string[] | undefined;
}

export interface ToolOptions<Parameters extends Schema, Output> extends ToolSettings {
  /** Up to 64 of `A-Za-z0-9_-`. */
  name: string;
  /** Tells the model what the tool does. */
  description: string;
  /** The schema of an object: one of zod, another Standard Schema, or a JSON Schema. */
  parameters: Parameters;
  /** A string is returned as text, a list of content parts as those parts, and anything else as JSON. */
  run: (args: NoInfer<Infer<Parameters>>, ctx: Context) => Output;
}

/** What may be laid over a LangChain tool's own settings. */
export interface LangChainToolOptions extends ToolSettings {
  name?: string;
  description?: string;
  parameters?: Schema;
}

/** A function that an agent can call. `tool` makes one. */
export class Tool<Args = never, Output = unknown> {
  readonly name: string;
  /** The tool's entry in `agent.yaml`. */
  readonly definition: ToolSettings & { name: string; description: string; parameters: JsonSchema; worker: true };
  /** The function as it was given, for your own tests. */
  readonly run: (args: Args, ctx: Context) => Output;
  readonly #schema: unknown;

  /** @internal */
  constructor({ run, ...keys }: Omit<ToolOptions<Schema, Output>, 'run'> & Pick<Tool<Args, Output>, 'run'>) {
    const { name, description } = keys;
    if (typeof name !== 'string' || !TOOL_NAME.test(name)) {
      throw new DefinitionError(`a tool's name must be 1 to 64 of A-Za-z0-9_-, and ${JSON.stringify(name)} is not`);
    }
    if (typeof description !== 'string' || description.trim() === '') {
      throw new DefinitionError(`the tool ${name} has no description, which the model needs`);
    }
    if (typeof run !== 'function') throw new DefinitionError(`the tool ${name} has no function as \`run\``);
    if (keys.parameters === undefined) {
      throw new DefinitionError(`the tool ${name} has no schema as \`parameters\`; for none, give { type: 'object' }`);
    }
    const parameters = toJsonSchema(keys.parameters, `\`parameters\` of the tool ${name}`);
    if (parameters.type !== 'object') {
      throw new DefinitionError(
        `\`parameters\` of the tool ${name} must be the schema of one object, as z.object() is`,
      );
    }
    this.name = name;
    this.definition = { ...keys, parameters, worker: true };
    this.run = run;
    this.#schema = keys.parameters;
  }

  /** @internal */
  async call(args: unknown, ctx: Context): Promise<unknown> {
    const checked = await validate(this.#schema, args);
    if ('issues' in checked) throw new ToolError(`Invalid arguments: ${checked.issues}`);
    return this.run(checked.value as Args, ctx);
  }
}

/**
 * Makes a function into a tool. The type of its arguments follows from `parameters`.
 *
 * ```ts
 * const refund = tool({
 *   name: 'refund',
 *   description: 'Pay a customer back.',
 *   parameters: z.object({ cents: z.int() }),
 *   approval: true,
 *   run: ({ cents }, ctx) => payments.refund(ctx.user, cents, { key: ctx.callId }),
 * });
 * ```
 */
export function tool<const Parameters extends Schema, Output>(
  options: ToolOptions<Parameters, Output>,
): Tool<Infer<Parameters>, Output>;
/** Gives a LangChain.js tool settings, such as `approval`. Without any, it needs no wrapping. */
export function tool(source: LangChainTool, options: LangChainToolOptions): Tool<unknown, Promise<unknown>>;
export function tool(source: object, options?: LangChainToolOptions): object {
  if (typeof source !== 'object' || source === null) {
    throw new DefinitionError('tool() takes { name, description, parameters, run }; a function alone has no schema');
  }
  if (!isLangChainTool(source)) {
    // A second argument may hold `approval`, which must not be dropped in silence.
    if (options !== undefined) {
      throw new DefinitionError(
        'tool() takes one object, as in tool({ name, description, parameters, approval, run })',
      );
    }
    return new Tool(source as ToolOptions<Schema, unknown>);
  }
  return new Tool({
    name: source.name,
    description: source.description ?? '',
    ...(source.returnDirect && { return_direct: true }),
    ...options,
    // LangChain validates the arguments itself, and a schema that transforms them must not run twice.
    parameters: toJsonSchema(options?.parameters ?? schemaOf(source), `the schema of the tool ${source.name}`),
    run: (args, ctx) => invokeLangChainTool(source, args, ctx),
  });
}
