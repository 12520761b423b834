import assert from 'node:assert/strict';
import { test } from 'node:test';
import { tool as langChainTool } from '@langchain/core/tools';
import { toStandardJsonSchema } from '@valibot/to-json-schema';
import { Agent, ToolError, tool, withJsonSchema, type Context } from 'holdfast';
import * as v from 'valibot';
import { z } from 'zod';
import { z as z3 } from 'zod/v3';
import { DONE, call, scripted, simpleTool, testAgent, toolResults } from './support/fixtures.js';

const NUMBER = { type: 'object', properties: { n: { type: 'number' } }, required: ['n'] } as const;

/** Compiles only where the argument has exactly the type that is named. */
function exactly<Wanted>() {
  return <Given>(value: Given & (0 extends 1 & Given ? never : Wanted)): Wanted => value;
}

test('each kind of schema gives the model its JSON Schema, and the function its types', async (t) => {
  const description = 'Doubles.';
  const double = (n: number) => exactly<number>()(n) * 2;
  const tools = [
    tool({
      name: 'zod',
      description,
      parameters: z.object({ n: z.number() }),
      run: ({ n }) => exactly<number>()(n) * 2,
    }),
    tool({ name: 'plain', description, parameters: NUMBER, run: ({ n }) => exactly<number>()(n) * 2 }),
    tool({
      name: 'valibot',
      description,
      parameters: toStandardJsonSchema(v.object({ n: v.number() })),
      run: ({ n }) => exactly<number>()(n) * 2,
    }),
    tool({
      name: 'explicit',
      description,
      parameters: withJsonSchema(z3.object({ n: z3.number() }), NUMBER),
      run: ({ n }) => exactly<number>()(n) * 2,
    }),
    langChainTool(({ n }) => double(n), { name: 'langchain', description, schema: z.object({ n: z.number() }) }),
  ];
  const agent = testAgent(t, {
    model: scripted({ go: [...tools.map(({ name }) => call(name, { n: 2 })), DONE] }),
    tools,
  });
  await agent.run('go', { thread: 't' });

  assert.deepEqual(await toolResults(agent, 't'), Array(tools.length).fill({ content: '4', error: undefined }));
  const { items } = await (await agent.client()).listTools('helper');
  const shown = items.filter((item) => item.description === description).map((item) => item.parameters);
  assert.deepEqual(shown, Array(tools.length).fill(NUMBER));

  // @ts-expect-error: `n` is a number.
  tool({ name: 'wrong', description, parameters: NUMBER, run: ({ n }: { n: string }) => n });
});

test('a Standard Schema fills in defaults, transforms and refuses', async (t) => {
  const parameters = z.object({
    day: z.string().pipe(z.coerce.date()),
    days: z.number().default(1),
  });
  const plan = tool({
    name: 'plan',
    description: 'Plans.',
    parameters,
    run: ({ day, days }) => day.getUTCDate() + days,
  });
  const script = { go: [call('plan', { day: '2030-01-02' }), call('plan', { day: 'never' }), DONE] };
  const agent = testAgent(t, { model: scripted(script), tools: [plan] });
  await agent.run('go', { thread: 't' });

  const [good, bad] = await toolResults(agent, 't');
  assert.deepEqual([good?.content, bad?.error], ['3', 'tool_failed']);
  assert.match(bad?.content as string, /Invalid arguments: day: /);
});

test('whatever a function returns or throws reaches the model', async (t) => {
  const circle: Record<string, unknown> = {};
  circle.self = circle;
  const cases: [() => unknown, RegExp, string?][] = [
    [() => undefined, /^null$/],
    [() => ({ map: new Map([['a', new Set([1n])]]) }), /^\{"map": ?\{"a": ?\["1"\]\}\}$/],
    [() => 'cut \ud83d', /^cut �$/],
    [() => [{ type: 'text', text: 'a part' }], /^a part$/],
    [() => circle, /ran, but its result has no JSON form: .*circular/, 'tool_failed'],
    [() => Buffer.from('x'), /holds bytes/, 'tool_failed'],
    [() => 'x'.repeat(33 << 20), /ran, but its result was refused/, 'tool_failed'],
    [() => Promise.reject(new RangeError('too far')), /RangeError: too far/, 'tool_failed'],
    [() => Promise.reject(new ToolError('No such order.')), /^(Error: )?No such order\.$/, 'tool_failed'],
  ];
  const logged: unknown[] = [];
  const agent = testAgent(t, {
    model: scripted({ go: [...cases.map((_, index) => call(`case${index}`)), DONE] }),
    tools: cases.map(([run], index) => simpleTool(`case${index}`, run)),
    logger: { warn() {}, error: (message) => logged.push(message) },
  });
  await agent.run('go', { thread: 't' });

  const results = await toolResults(agent, 't');
  for (const [index, [, content, error]] of cases.entries()) {
    assert.match(results[index]?.content as string, content);
    assert.equal(results[index]?.error, error);
  }
  assert.deepEqual(
    logged,
    [4, 5, 7].map((index) => `holdfast: the tool case${index} failed:`),
  );
});

test('functions work in a subagent and in the catalog', async (t) => {
  const where = simpleTool('where', (ctx) => `in ${ctx.subagentName}`);
  const agent = testAgent(t, {
    model: scripted({
      go: [
        call('task', { description: 'child', subagent_type: 'scout' }),
        call('load_tools', { names: ['where'] }),
        call('where'),
        DONE,
      ],
      child: [call('where'), DONE],
    }),
    catalog: [where],
    subagents: [{ name: 'scout', description: 'Looks around.', tools: [where] }],
  });
  const contents = [];
  for await (const event of agent.stream('go')) {
    if (event.type === 'tool_call_completed' && event.name === 'where') contents.push(event.content);
  }
  assert.deepEqual(contents, ['in scout', 'in null']);
});

test('LangChain tools work with each of their schemas, and take settings', async (t) => {
  const shout = langChainTool((text: string) => text.toUpperCase(), { name: 'shout', description: 'Shouts.' });
  const who = langChainTool(
    ({ greeting }, config) => [
      `${greeting} ${(config as { configurable: { holdfast: Context } }).configurable.holdfast.user}`,
      { unseen: true },
    ],
    {
      name: 'who',
      description: 'Greets.',
      schema: z3.object({ greeting: z3.string().transform((text) => `${text},`) }),
      responseFormat: 'content_and_artifact',
    },
  );
  const last = langChainTool(() => 'The end.', {
    name: 'last',
    description: 'Ends.',
    schema: NUMBER,
    returnDirect: true,
  });
  const agent = testAgent(t, {
    model: scripted({
      go: [call('shout', { input: 'hi' }), call('who', { greeting: 'Hello' }), call('last', { n: 1 })],
    }),
    tools: [shout, tool(who, { approval: true }), last],
  });
  const asked: string[] = [];
  const result = await agent.run('go', { thread: 't', user: 'ann', onInterrupt: ({ name }) => asked.push(name) > 0 });

  assert.deepEqual([result.output, asked], ['The end.', ['who']]);
  const results = await toolResults(agent, 't', 'ann');
  assert.deepEqual(
    results.map(({ content }) => content),
    ['HI', 'Hello, ann', 'The end.'],
  );
});

test('what cannot be a tool or a key is refused at once, with the cause', () => {
  const good = { name: 'good', description: 'Good.', parameters: NUMBER, run() {} };
  const toolWith = (changes: object) => () => tool({ ...good, ...changes });
  const agentWith = (keys: object) => () => new Agent({ name: 'helper', ...keys });
  const endless: Record<string, unknown> = {};
  endless.subagents = [endless];
  const cases: [() => unknown, RegExp][] = [
    [toolWith({ parameters: undefined }), /tool good has no schema/],
    [toolWith({ parameters: v.object({}) }), /valibot schema that cannot give JSON Schema; pass withJsonSchema/],
    [toolWith({ parameters: z.object({ day: z.date() }) }), /tool good has no JSON Schema: Date/],
    [toolWith({ parameters: z.string() }), /schema of one object/],
    [toolWith({ name: 'no spaces' }), /"no spaces" is not/],
    [toolWith({ description: ' ' }), /no description/],
    [toolWith({ run: undefined }), /no function as `run`/],
    [() => tool((() => {}) as never), /a function alone has no schema/],
    [agentWith({ tools: [function refund() {}] }), /refund is no tool yet/],
    [agentWith({ tools: [good] }), /good is no tool yet/],
    [agentWith({ tools: [tool(good)], subagents: [{ tools: [tool(good)] }] }), /two different tools are named good/],
    [agentWith({ hooks: { before_tool: () => {} } }), /hooks.before_tool is a function/],
    [agentWith({ model: new (class ChatModel {})() }), /model is an instance of ChatModel/],
    [agentWith({ response_format: z3.object({}) }), /response_format is a zod schema that cannot/],
    [agentWith(endless), /contain themselves/],
    [agentWith({ api_key: 'secret' }), /write apiKey$/],
    [agentWith({ maxConcurrency: 0 }), /maxConcurrency/],
    [agentWith({ retryFor: NaN }), /retryFor/],
    [agentWith({ url: 'localhost:8080' }), /http:\/\//],
    [agentWith({ name: undefined }), /needs a name/],
  ];
  for (const [make, message] of cases) assert.throws(make, { name: 'DefinitionError', message });
});
