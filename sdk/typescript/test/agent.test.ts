import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ExecutionFailedError, InvalidOutputError, ThreadInterruptedError, tool, type Context } from 'holdfast';
import type { Result } from 'holdfast';
import { z } from 'zod';
import { DONE, call, collect, gate, scripted, simpleTool, testAgent, toolResults } from './support/fixtures.js';

test('a function is a tool that waits for approval, and is told whose call it is', async (t) => {
  const calls: [number, Context][] = [];
  const refund = tool({
    name: 'refund',
    description: 'Pay a customer back.',
    parameters: z.object({ cents: z.int() }),
    approval: true,
    run({ cents }, ctx) {
      calls.push([cents, ctx]);
      return 'PAID';
    },
  });
  const agent = testAgent(t, { model: scripted({ go: [call('refund', { cents: 5 }), DONE] }), tools: [refund] });

  const paused = await agent.run('go', { thread: 't', user: 'Zoë Ann', context: { tenant: 'acme' } });
  assert.deepEqual([paused.status, paused.interrupts.map(({ name }) => name)], ['interrupted', ['refund']]);
  assert.equal(calls.length, 0);

  const stored = JSON.parse(JSON.stringify(paused)) as Result;
  const decisions = { [paused.interrupts[0]!.id]: 'approve' } as const;
  await assert.rejects(agent.resume(stored, decisions, { user: 'bob' }), { name: 'NotFoundError' });
  const result = await agent.resume(stored, decisions);
  assert.deepEqual([result.status, result.output, result.user], ['completed', 'Done.', 'Zoë Ann']);
  assert.deepEqual(await toolResults(agent, 't', 'Zoë Ann'), [{ content: 'PAID', error: undefined }]);
  assert.deepEqual(
    calls.map(([cents, ctx]) => [cents, ctx.user, ctx.threadId, ctx.executionId, ctx.context.tenant, ctx.attempt]),
    [[5, 'Zoë Ann', 't', result.id, 'acme', 1]],
  );
});

test('onInterrupt decides each pause, in a run and in a stream', async (t) => {
  const write = (file_path: string) => call('write_file', { file_path, content: 'x' });
  const agent = testAgent(t, { model: scripted({ go: [write('yes'), write('no'), DONE] }) });
  const onInterrupt = ({ args }: { args: Record<string, unknown> }) => Promise.resolve(args.file_path === 'yes');

  assert.equal((await agent.run('go', { thread: 'run', onInterrupt })).output, 'Done.');
  const events = await collect(agent.stream('go', { thread: 'stream', onInterrupt }));

  assert.deepEqual(
    events
      .map(({ type }) => type.replace('execution_', ''))
      .filter((type) => !type.includes('_') && type !== 'warning'),
    ['started', 'interrupted', 'resumed', 'interrupted', 'resumed', 'completed'],
  );
  for (const thread of ['run', 'stream']) {
    assert.deepEqual(await agent.listFiles(thread), [{ path: '/workspace/yes', kind: 'file', size: 1 }]);
  }
});

test('a pause that someone else answers while onInterrupt decides is followed on', async (t) => {
  const agent = testAgent(t, {
    model: scripted({ go: [call('pay'), DONE] }),
    tools: [simpleTool('pay', () => 'PAID', { approval: true })],
  });
  const client = await agent.client();
  async function onInterrupt({ id }: { id: string }) {
    const { items } = await client.listExecutions({ status: 'interrupted' });
    await client.resumeExecution(items[0]!.id, { [id]: true });
    return false;
  }
  assert.equal((await agent.run('go', { onInterrupt })).output, 'Done.');
  assert.equal((await collect(agent.stream('go', { onInterrupt }))).at(-1)?.type, 'execution_completed');
});

test('a stream ends at a pause, and streamResume goes on from there', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [call('write_file', { file_path: 'a', content: 'x' }), DONE] }) });
  const pause = (await collect(agent.stream('go', { thread: 't', user: 'ann' }))).at(-1);
  assert.equal(pause?.type, 'execution_interrupted');
  const edit = { type: 'edit', args: { file_path: 'a', content: 'edited' } } as const;
  const rest = await collect(
    agent.streamResume(pause.execution_id, { [pause.interrupts[0]!.id]: edit }, { user: 'ann' }),
  );
  assert.deepEqual([rest[0]?.type, rest.at(-1)?.type], ['execution_resumed', 'execution_completed']);
  assert.equal(await agent.readFile('t', 'a', { user: 'ann', encoding: 'utf8' }), 'edited');
});

test('a watch decides a pause whose event lies before its beginning', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [call('write_file', { file_path: 'a', content: 'x' }), DONE] }) });
  const { execution_id, id } = (await collect(agent.stream('go'))).at(-1)!;
  const rest = await collect(agent.watch(execution_id, { after: id, onInterrupt: () => true }));
  assert.deepEqual([rest[0]?.type, rest.at(-1)?.type], ['execution_resumed', 'execution_completed']);
});

test('a decision that is none approves nothing', async (t) => {
  const agent = testAgent(t, {
    model: scripted({ go: [call('pay'), DONE] }),
    tools: [simpleTool('pay', () => assert.fail(), { approval: true })],
  });
  for (const decision of [undefined, 'yes', { type: 'allow' }]) {
    await assert.rejects(agent.run('go', { onInterrupt: () => decision as never }), { name: 'InvalidRequestError' });
  }
});

test('files go in as text or bytes, and are read back', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [DONE] }) });
  const bytes = new Uint8Array([9, 0, 255, 128]).subarray(1);
  await agent.run('go', { thread: 't', files: { 'a b/ü#?%.txt': 'grüße', 'raw.bin': bytes } });

  assert.equal(await agent.readFile('t', 'a b/ü#?%.txt', { encoding: 'utf8' }), 'grüße');
  assert.deepEqual(await agent.readFile('t', '/workspace/raw.bin'), bytes);
  await assert.rejects(agent.readFile('t', 'absent'), { name: 'NotFoundError', status: 404, code: 'not_found' });
  await assert.rejects(agent.readFile('t', 'a b'), /is a folder/);
  await assert.rejects(agent.readFile('t', '../../../other/files/workspace/x'), { name: 'InvalidRequestError' });
  await assert.rejects(agent.run('go', { files: { large: new Uint8Array(25 << 20) } }), { code: 'too_large' });
  await assert.rejects(agent.run('go', { threadId: 't' } as never), /threadId is no option/);
});

test('a schema as the response format gives a typed and validated answer', async (t) => {
  const agent = testAgent(t, {
    model: scripted({ good: [{ text: '{"day": "2030-01-02"}' }], bad: [{ text: '{"day": "never"}' }] }),
    response_format: z.object({ day: z.string().pipe(z.coerce.date()) }),
  });
  const day: Date | undefined = (await agent.run('good')).structured_output?.day;
  assert.deepEqual(day, new Date('2030-01-02'));
  await assert.rejects(agent.run('bad'), (error) => error instanceof InvalidOutputError && /day: /.test(error.message));
});

test('a failed execution throws, and its retry runs no call again', async (t) => {
  let payments = 0;
  const agent = testAgent(t, {
    model: scripted({ go: [call('pay'), DONE] }),
    tools: [simpleTool('pay', () => ++payments)],
    limits: { max_steps: 1 },
  });
  const error: unknown = await agent.run('go', { user: 'ann' }).catch((thrown: unknown) => thrown);
  assert.ok(error instanceof ExecutionFailedError);
  assert.equal(error.code, 'step_limit');
  assert.deepEqual([(await agent.retry(error.result)).output, payments], ['Done.', 1]);
  await assert.rejects(collect(agent.stream('go')), { name: 'ExecutionFailedError', code: 'step_limit' });
});

test('an abort cancels the execution and aborts the signal of its tool', async (t) => {
  for (const method of ['run', 'stream'] as const) {
    const controller = new AbortController();
    const toolAborted = gate();
    const slow = simpleTool('slow', ({ signal }) => {
      signal.addEventListener('abort', () => toolAborted.open());
      controller.abort(new Error('enough'));
      return toolAborted.opened;
    });
    const agent = testAgent(t, { model: scripted({ go: [call('slow'), DONE] }), tools: [slow] });
    const options = { signal: controller.signal };

    await assert.rejects(method === 'run' ? agent.run('go', options) : collect(agent.stream('go', options)), /enough/);
    const { items } = await (await agent.client()).listExecutions();
    assert.equal(items[0]?.status, 'cancelled');
    await toolAborted.opened;
  }
});

test('neither leaving a stream nor aborting a wait cancels the execution', async (t) => {
  const release = gate();
  const agent = testAgent(t, {
    model: scripted({ go: [call('slow'), DONE] }),
    tools: [simpleTool('slow', () => release.opened)],
  });
  let id = '';
  let after: number | undefined;
  for await (const event of agent.stream('go')) {
    id = event.execution_id;
    after = event.id;
    break;
  }
  await assert.rejects(agent.wait(id, { signal: AbortSignal.timeout(50) }), { name: 'TimeoutError' });
  release.open();
  assert.equal((await agent.wait(id)).output, 'Done.');
  assert.deepEqual(await collect(agent.watch(id, { after })), (await collect(agent.watch(id))).slice(1));
});

test('on a busy thread, the same request joins, another waits, and a pause is reported', async (t) => {
  const release = gate();
  const agent = testAgent(t, {
    model: scripted({ slow: [call('slow'), DONE], ask: [call('pay'), DONE], hello: [{ text: 'Hello.' }] }),
    tools: [simpleTool('slow', () => release.opened), simpleTool('pay', () => 'PAID', { approval: true })],
  });
  const first = await agent.start('slow', { thread: 't' });
  const other = agent.run('ask', { thread: 't' });
  assert.equal((await agent.start('slow', { thread: 't' })).id, first.id);
  await assert.rejects(agent.run('hello', { thread: 't', onBusy: 'reject' }), { code: 'thread_busy' });
  release.open();
  const paused = await other;
  assert.equal((await agent.wait(first)).status, 'completed');

  const error: unknown = await agent.run('hello', { thread: 't' }).catch((thrown: unknown) => thrown);
  assert.ok(error instanceof ThreadInterruptedError);
  assert.equal(error.result.id, paused.id);
  assert.equal((await agent.cancel(error.result)).status, 'cancelled');
  assert.equal((await agent.run('hello', { thread: 't' })).output, 'Hello.');
});

test('hooks are functions, and one that throws denies', async (t) => {
  const answers: string[] = [];
  const agent = testAgent(t, {
    model: scripted({
      go: [call('look', { at: 'fine' }), call('look', { at: 'forbidden' }), call('look', { at: 'broken' }), DONE],
      again: [{ text: 'Checked.' }],
    }),
    tools: [simpleTool('look', () => 'a secret', { approval: true })],
    hooks: {
      before_tool: [
        {
          tools: ['look'],
          worker({ args }) {
            if (args.at === 'broken') throw new Error('the guard broke');
            return args.at === 'fine' ? { decision: 'allow' } : { decision: 'deny', reason: 'Not there.' };
          },
        },
      ],
      after_tool: [({ content }) => ({ content: content.replace('secret', '[redacted]') })],
      before_model: [(event, ctx) => assert.equal(event.thread_id, ctx.threadId)],
      after_model: [({ content }) => ({ content: content.toUpperCase() })],
      before_stop: [({ output }) => (answers.push(output) === 1 ? { decision: 'deny', reason: 'Try again.' } : null)],
    },
  });
  assert.equal((await agent.run('go', { thread: 't' })).output, 'CHECKED.');
  assert.deepEqual(answers, ['DONE.', 'CHECKED.']);
  const [fine, forbidden, broken] = await toolResults(agent, 't');
  assert.deepEqual(
    [fine?.content, forbidden?.error, broken?.error],
    ['a [redacted]', 'policy_denied', 'policy_denied'],
  );
  assert.match(forbidden?.content as string, /Not there/);
});
