import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Agent, Client, HoldfastError, ToolError, callTool, listTools, tool } from 'holdfast';
import { z } from 'zod';
import { DONE, call, collect, scripted, simpleTool, testAgent, toolResults } from './support/fixtures.js';

/** Passes a value as JavaScript would, with no check of its type. */
const untyped = (value?: unknown) => value as never;

async function assertRefused(cases: [attempt: () => unknown, message: RegExp][]): Promise<void> {
  for (const [attempt, message] of cases) {
    await assert.rejects(Promise.resolve().then(attempt), (error) => {
      assert.ok(error instanceof HoldfastError, `${attempt.toString()} threw ${String(error)}`);
      assert.match(error.message, message);
      return true;
    });
  }
}

test('a constructor that is called in another form says what to write', async () => {
  const url = 'http://holdfast.invalid';
  const agentWith = (keys: object) => () => new Agent({ name: 'helper', ...keys });
  const keys = { name: 'pay', description: 'Pay.', parameters: z.object({}), run() {} };
  await assertRefused([
    [() => new Client(untyped(url)), /new Client\(\{ url, apiKey \}\)/],
    [() => new Client(untyped()), /as in \{ url, apiKey/],
    [() => new Client(untyped({ url, api_key: 'key' })), /api_key is no option; there are url, apiKey/],
    [() => new Client({ url }).asUser(untyped()), /user must be a user's name.*undefined/],
    [() => tool(untyped(keys), { approval: true }), /takes one object/],
    [agentWith({ responseFormat: z.object({}) }), /write response_format/],
    [agentWith({ tools: { pay: tool(keys) } }), /as in tools: \[/],
    [agentWith({ hooks: { before_tool() {} } }), /as in hooks: \{ before_tool: \[/],
    [agentWith({ dataDir: new URL('file:///data') }), /dataDir must be a string, but it is an instance of URL/],
    [agentWith({ logger: null }), /logger must be/],
  ]);
});

test('a bad argument of a method is refused, and starts nothing', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [DONE] }) });
  const client = await agent.client();
  const runWith = (options: unknown) => () => agent.run('go', untyped(options));
  await assertRefused([
    [() => agent.run(untyped({ messages: [] })), /the input must be text, or a list of messages/],
    [runWith('t'), /the options must be an object, as in \{ thread/],
    [runWith({ user: { id: 1 } }), /user must be a user's name/],
    [runWith({ user: '' }), /user must be .* it is empty/],
    [runWith({ files: ['notes.txt'] }), /files must be an object.*a list/],
    [runWith({ context: new Map([['tenant', 'acme']]) }), /context must be a plain object.*Map/],
    [runWith({ onInterrupt: 'approve' }), /onInterrupt must be a function/],
    [runWith({ signal: new AbortController() }), /signal must be an AbortSignal/],
    [() => agent.start('go', untyped({ onInterrupt: () => true })), /onInterrupt is no option/],
    [() => agent.resume(untyped(), {}), /the execution must be a result/],
    [() => agent.resume('id', untyped('approve')), /as in \{ \[interrupt.id\]: 'approve' \}/],
    [() => agent.wait('id', untyped({ on_interrupt: () => true })), /on_interrupt is no option/],
    [() => collect(agent.watch('id', untyped({ userId: 'ann' }))), /userId is no option/],
    [() => agent.client(untyped('ann')), /as in \{ user/],
    [() => agent.readFile('t', untyped()), /the path must be a string/],
    [() => agent.readFile('t', 'a', untyped('utf8')), /as in \{ encoding/],
    [() => client.startExecution(untyped('go')), /as in \{ input/],
    [() => client.putFile('t', 'a.json', untyped({ a: 1 })), /the content must be a string/],
    [() => callTool('calculator', { expression: 1n }), /no JSON form/],
    [() => listTools(untyped({ tags: 'docking' })), /tags must be a list/],
  ]);
  assert.deepEqual((await client.listExecutions()).items, []);
});

test('an error whose message is not text fails the call, and not the program', async (t) => {
  const odd = simpleTool('odd', () => {
    throw Object.assign(new ToolError(''), { message: 404 });
  });
  const agent = testAgent(t, { model: scripted({ go: [call('odd'), DONE] }), tools: [odd] });
  await agent.run('go', { thread: 't' });
  assert.equal((await toolResults(agent, 't'))[0]?.content, 'ToolError: 404');
});

test('text that was cut in the middle of a character is sent with a replacement character', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [DONE] }) });
  const cut = 'go 🙂'.slice(0, -1);
  await agent.run(cut, { thread: 't', files: { 'cut.txt': cut } });
  assert.equal(await agent.readFile('t', 'cut.txt', { encoding: 'utf8' }), 'go \uFFFD');
});
