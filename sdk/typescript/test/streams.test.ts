import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Client, type ExecutionEvent } from 'holdfast';
import { DONE, call, collect, simpleTool, testAgent } from './support/fixtures.js';
import { startProxy } from './support/proxy.js';
import { KEYS, Server } from './support/server.js';

const TEXT = 'Grüße 🙂 from 東京, in many words. '.repeat(4).trim();

const write = (file_path: string) => call('write_file', { file_path, content: 'x' });
const stored = (events: ExecutionEvent[]) => events.filter(({ type }) => !type.endsWith('_delta'));
const types = (events: ExecutionEvent[]) => events.map(({ type }) => type).filter((type) => /^execution_/.test(type));

/** Checks that the deltas of each completed message follow on from each other, and add up to its text. */
function assertDeltasAddUp(events: ExecutionEvent[]): void {
  const texts = new Map<string, string>();
  for (const event of events) {
    if (event.type === 'message_delta') {
      assert.equal(event.id, undefined);
      const before = texts.get(event.message_id) ?? '';
      assert.equal(event.offset, Buffer.byteLength(before));
      texts.set(event.message_id, before + event.text);
    } else if (event.type === 'message_completed') {
      assert.equal(texts.get(event.message.id) ?? '', event.message.content);
    }
  }
}

test('a stream goes on through a restart of the server, with no event lost or doubled', async (t) => {
  const server = await Server.start(t, { go: [call('pay'), { text: TEXT, delay_ms: 20 }] });
  let payments = 0;
  const agent = testAgent(t, { ...server.options, tools: [simpleTool('pay', () => ++payments)] });
  const events = [];
  let restart: Promise<void> | undefined;
  for await (const event of agent.stream('go')) {
    events.push(event);
    if (event.type === 'message_delta') restart ??= server.kill().then(() => server.listen());
  }
  await restart;

  const replay = await collect(server.client(KEYS.service).watchExecution(events[0]!.execution_id));
  assert.deepEqual(stored(events), stored(replay));
  assert.deepEqual([events.at(-1)?.type, payments], ['execution_completed', 1]);
  assertDeltasAddUp(events);
});

test('text stays whole when connections break in the middle of a message', async (t) => {
  const server = await Server.start(t, { go: [{ text: TEXT, delay_ms: 30 }] });
  const proxy = await startProxy(t, server.url);
  const client = new Client({ url: proxy.url, apiKey: KEYS.ann });
  const events = [];
  for await (const event of await client.streamExecution({ input: 'go' })) {
    events.push(event);
    if (event.type === 'message_delta') proxy.breakConnections();
  }
  assert.ok(events.filter(({ type }) => type === 'message_delta').length > 1);
  assert.deepEqual(types(events), ['execution_started', 'execution_completed']);
  assertDeltasAddUp(events);
});

test('the rest of a message that ended during a break is given as a delta', async (t) => {
  const server = await Server.start(t, { go: [{ text: TEXT, delay_ms: 10 }] });
  const proxy = await startProxy(t, server.url);
  const client = new Client({ url: proxy.url, apiKey: KEYS.ann });
  const events = [];
  for await (const event of await client.streamExecution({ input: 'go' })) {
    events.push(event);
    if (event.type !== 'message_delta') continue;
    proxy.breakConnections();
    await server.client().getExecution(event.execution_id, { wait: Infinity });
  }
  assert.equal(events.at(-1)?.type, 'execution_completed');
  assertDeltasAddUp(events);
});

test('a stream ends at the pause that is pending, whatever was lost or replayed', async (t) => {
  const server = await Server.start(t, { go: [write('a'), write('b'), write('c'), DONE] });
  const proxy = await startProxy(t, server.url);
  const client = new Client({ url: proxy.url, apiKey: KEYS.ann });
  const approve = (events: ExecutionEvent[]) => {
    const last = events.at(-1);
    assert.equal(last?.type, 'execution_interrupted');
    return client.streamResume(last.execution_id, { [last.interrupts[0]!.id]: 'approve' });
  };
  const start = () => client.streamExecution({ input: 'go', thread_id: 't', on_busy: 'join' });

  proxy.answersToLose.push(/^POST .*executions$/, /resume/);
  const first = await collect(await start());
  const second = await collect(await approve(first));
  const third = await collect(await approve(second));
  assert.deepEqual(proxy.answersToLose, []);
  assert.deepEqual(types(second), ['execution_resumed', 'execution_interrupted']);
  assert.deepEqual(stored(await collect(await start())), stored([...first, ...second, ...third]));

  const { execution_id, id } = third.at(-1)!;
  assert.deepEqual((await collect(client.watchExecution(execution_id, { untilPause: true }))).at(-1), third.at(-1));
  const rest = await collect(await approve(third));
  const after = await collect(client.watchExecution(execution_id, { after: id }));
  assert.deepEqual(stored(after), stored(rest));
});

test('an event of a newer server is passed on', async (t) => {
  const server = await Server.start(t, { go: [DONE] });
  const { id } = await server.client().startExecution({ input: 'go' }, { wait: Infinity });
  const client = new Client({
    url: server.url,
    apiKey: KEYS.ann,
    async fetch(url, init) {
      const response = await fetch(url, init);
      return new Response((await response.text()).replaceAll('execution_started', 'execution_invented'), response);
    },
  });
  assert.deepEqual(types(await collect(client.watchExecution(id))), ['execution_invented', 'execution_completed']);
});

test('a stream whose server stays away throws', async (t) => {
  const server = await Server.start(t, { go: [{ text: TEXT, delay_ms: 1000 }] });
  const client = new Client({ url: server.url, apiKey: KEYS.ann, retryFor: 0.2 });
  const stream = await client.streamExecution({ input: 'go' });
  await server.kill();
  await assert.rejects(collect(stream), { name: 'ServerUnavailableError' });
});
