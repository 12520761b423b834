// The clients of the v2 protocol: the hook of `@langchain/react`, and `threads.stream()`.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Client } from '@langchain/langgraph-sdk';
import { useMessages, useStream } from '@langchain/react';
import { call, doing, puppet, renderHook, serve, until, write } from './support.js';

const APPROVE = { decisions: [{ type: 'approve' }] };
const says = (content) => ({ messages: [{ type: 'human', content }] });
const options = (server, more) => ({ apiUrl: `${server.url}langgraph`, assistantId: 'helper', ...more });
const kinds = (hook) => hook.current.messages.map((message) => message.type);
const texts = (hook) => hook.current.messages.map((message) => message.text);
const when = (hook, condition) =>
  until(
    () => condition(hook.current),
    () => [texts(hook), hook.current.isLoading, hook.current.interrupts, hook.current.error?.message],
  );

const DELEGATING = [
  { when: 'Look it up.', replies: [{ text: 'It is 42.' }] },
  ...doing(call('task', { subagent_type: 'general-purpose', description: 'Look it up.' })),
];

test('the hook streams a run, meets an approval and resumes it', async (t) => {
  const server = await serve(t, { script: doing(write('a.txt', 'x')) });
  const hook = await renderHook(t, () => useStream(options(server)));
  await hook.current.submit(says('Write.'));
  await when(hook, (it) => it.interrupt && !it.isLoading);
  assert.deepEqual(hook.current.interrupt.value.action_requests[0].args, { file_path: 'a.txt', content: 'x' });

  await hook.current.respond(APPROVE);
  await when(hook, (it) => texts(hook)[3] === 'Done.' && !it.isLoading);
  assert.deepEqual(kinds(hook), ['human', 'ai', 'tool', 'ai']);
  assert.deepEqual([hook.current.interrupts, hook.current.error], [[], undefined]);
  assert.deepEqual(
    hook.current.toolCalls.map((it) => [it.name, it.status]),
    [['write_file', 'finished']],
  );
  assert.equal(hook.current.values.files['/workspace/a.txt'].content, 'x');
});

test('another page answers the approval after a restart, and the first follows', async (t) => {
  const server = await serve(t, { script: doing(write('a.txt', 'x')) });
  const first = await renderHook(t, () => useStream(options(server, { maxReconnectAttempts: 1000 })));
  await first.current.submit(says('Write.'));
  await when(first, (it) => it.interrupt && !it.isLoading);
  await server.kill();
  await server.start();

  const { threadId } = first.current;
  const second = await renderHook(t, () => useStream(options(server, { threadId })));
  const interrupt = await when(second, (it) => it.interrupt);
  await second.current.respond(APPROVE, { interruptId: interrupt.id });
  for (const hook of [second, first]) {
    await when(hook, (it) => texts(hook).at(-1) === 'Done.' && !it.isLoading);
    assert.deepEqual(kinds(hook), ['human', 'ai', 'tool', 'ai']);
  }
  await when(second, (it) => !it.interrupt);
});

test('text shows as it comes, once, on a connection that is replaced half-way', async (t) => {
  const model = await puppet(t);
  const server = await serve(t, { agent: model.agent });
  const hook = await renderHook(t, () => useStream(options(server)));
  const submitted = hook.current.submit(says('Count.'));
  const reply = await model.asked();
  reply.say('One two th');
  await when(hook, () => texts(hook)[1] === 'One two ');
  await hook.current.getThread().subscribe(['updates']);
  reply.say('ree four');
  await when(hook, () => texts(hook)[1] === 'One two three ');
  reply.end();
  await submitted;
  // The end comes on a connection of its own, and may overtake the text.
  await when(hook, (it) => texts(hook)[1].endsWith('four') && !it.isLoading);
  assert.deepEqual(texts(hook), ['Count.', 'One two three four']);

  const stopped = hook.current.submit(says('Again.'));
  (await model.asked()).say('Five six');
  await when(hook, () => texts(hook)[3] === 'Five ');
  await hook.current.stop();
  await stopped;
  const { runs } = new Client(options(server));
  await until(async () => (await runs.list(hook.current.threadId))[0].status === 'interrupted');
});

test('a subagent has a namespace of its own', async (t) => {
  const server = await serve(t, { script: DELEGATING });
  const hook = await renderHook(t, () => {
    const stream = useStream(options(server));
    const [subagent] = stream.subagents.values();
    return { stream, subagent, messages: useMessages(stream, subagent) };
  });
  await hook.current.stream.submit(says('Delegate.'));
  await when(hook, (it) => it.subagent?.status === 'complete' && texts(hook).at(-1) === 'It is 42.');
  assert.equal(hook.current.subagent.name, 'general-purpose');
  assert.deepEqual(texts(hook), ['Look it up.', 'It is 42.']);
  await when(hook, (it) => it.stream.messages[3]?.text === 'Done.');
  assert.deepEqual(
    hook.current.stream.messages.map((it) => it.text),
    ['Delegate.', '', 'It is 42.', 'Done.'],
  );
});

test('threads.stream() gives subagents and the output', async (t) => {
  const server = await serve(t, { script: DELEGATING });
  const thread = new Client(options(server)).threads.stream({ assistantId: 'helper' });
  t.after(() => thread.close());
  const { subagents } = thread;
  await thread.run.start({ input: says('Delegate.') });
  const { value: subagent } = await subagents[Symbol.asyncIterator]().next();
  assert.deepEqual([subagent.name, await subagent.output], ['general-purpose', 'It is 42.']);
  assert.equal((await thread.output).messages.at(-1).text, 'Done.');
  assert.deepEqual((await thread.state.get({ namespace: [], keys: ['todos'] })).values, { todos: [] });
});
