import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { execSync } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { DONE, call, eventually, folder, gate, simpleTool, testAgent, toolResults } from './support/fixtures.js';
import { ledger, startProgram } from './support/program.js';
import { startProxy } from './support/proxy.js';
import { KEYS, Server } from './support/server.js';

const SCRIPT = { go: [call('pay', { item: 'tea' }), DONE] };
const SHORT_LEASE = { HOLDFAST_LEASE_SECONDS: '2' };
const PAID = [{ content: 'PAID', error: undefined }];

for (const idempotent of [false, true]) {
  test(`a worker is killed in the middle of a call that is ${idempotent ? '' : 'not '}idempotent`, async (t) => {
    const server = await Server.start(t, SCRIPT, SHORT_LEASE);
    const client = server.client();
    const cwd = folder();
    const first = startProgram(t, cwd, { agent: server.options, mode: 'serve', idempotent, hangOn: 'tea' });
    await eventually(async () => (await client.listAgents()).items.length === 2);
    const { id } = await client.startExecution({ input: 'go', agent: 'helper', thread_id: 't' });
    await eventually(() => ledger(cwd).length === 1);
    first.child.kill('SIGKILL');
    startProgram(t, cwd, { agent: server.options, mode: 'serve', idempotent });

    const { state } = await client.getExecution(id, { wait: Infinity, include: 'state' });
    const result = state?.messages.find(({ role }) => role === 'tool');
    assert.equal(result?.outcome?.error?.code, idempotent ? undefined : 'outcome_unknown');
    const { callId } = ledger(cwd)[0]!;
    const attempts = idempotent ? [1, 2] : [1];
    assert.deepEqual(
      ledger(cwd),
      attempts.map((attempt) => ({ item: 'tea', callId, attempt })),
    );
  });
}

test('at SIGTERM, a pure worker finishes its call and exits', async (t) => {
  const server = await Server.start(t, SCRIPT);
  const client = server.client();
  const cwd = folder();
  const { child, ended } = startProgram(t, cwd, { agent: server.options, mode: 'serve' });
  await eventually(async () => (await client.listAgents()).items.length === 2);
  const execution = client.startExecution({ input: 'go', agent: 'helper' }, { wait: Infinity, include: 'state' });
  await eventually(() => ledger(cwd).length === 1);
  child.kill('SIGTERM');

  assert.deepEqual(await ended, { stdout: '', stderr: '', code: 0 });
  assert.equal((await execution).state?.messages[2]?.content, 'paid for tea');
});

test('a function that blocks the event loop costs no call its lease', async (t) => {
  // The second call arrives while the first blocks.
  const server = await Server.start(
    t,
    { ...SCRIPT, late: [{ ...call('pay'), text: 'Soon.', delay_ms: 500 }, DONE] },
    SHORT_LEASE,
  );
  const pay = simpleTool('pay', ({ threadId }) =>
    threadId === 'blocking' ? execSync('sleep 4; printf PAID').toString() : 'PAID',
  );
  const agent = testAgent(t, { ...server.options, tools: [pay] });
  const late = await agent.start('late', { thread: 'late' });
  await agent.run('go', { thread: 'blocking' });
  await agent.wait(late);
  assert.deepEqual([await toolResults(agent, 'blocking'), await toolResults(agent, 'late')], [PAID, PAID]);
});

test('calls run side by side, up to maxConcurrency', async (t) => {
  const server = await Server.start(t, SCRIPT);
  const release = gate();
  let running = 0;
  let most = 0;
  const pay = simpleTool('pay', async () => {
    most = Math.max(most, ++running);
    await release.opened;
    running--;
  });
  const agent = testAgent(t, { ...server.options, tools: [pay], maxConcurrency: 3 });
  const warnings: Error[] = [];
  process.on('warning', (warning) => warnings.push(warning));
  const { signal } = new AbortController();
  const runs = Array.from({ length: 12 }, () => agent.run('go', { signal }));
  await eventually(() => running === 3);

  // The worker has left the other calls for others to claim.
  const client = server.client(KEYS.service);
  const [other] = (await client.claimToolCalls({ agent: 'helper', tools: ['pay'] }, { wait: 30 })).items;
  assert.deepEqual(await client.renewToolCall(other!.id), { cancelled: false });
  await client.releaseToolCall(other!.id, { attempt: other!.attempt });
  release.open();
  assert.deepEqual(new Set((await Promise.all(runs)).map(({ output }) => output)), new Set(['Done.']));
  assert.deepEqual([most, warnings], [3, []]);
});

test('a result is delivered through a restart of the server', async (t) => {
  const server = await Server.start(t, SCRIPT);
  const killed = gate();
  let payments = 0;
  const pay = simpleTool('pay', async () => {
    payments++;
    await server.kill();
    killed.open();
    return 'PAID';
  });
  const agent = testAgent(t, { ...server.options, tools: [pay] });
  const run = agent.run('go', { thread: 't' });
  await killed.opened;
  await server.listen();
  assert.deepEqual([(await run).output, await toolResults(agent, 't'), payments], ['Done.', PAID, 1]);
});

test('no lost answer starts, decides or runs anything twice', async (t) => {
  const server = await Server.start(t, SCRIPT);
  const proxy = await startProxy(t, server.url);
  proxy.answersToLose.push(/^PUT .*agents/, /^POST .*executions$/, /resume/, /claim/, /result/);
  let payments = 0;
  const pay = simpleTool('pay', () => (++payments, 'PAID'), { approval: true });
  const agent = testAgent(t, { ...server.options, url: proxy.url, tools: [pay] });

  const result = await agent.run('go', { onInterrupt: () => true });
  await eventually(() => proxy.answersToLose.length === 0);
  assert.deepEqual([await toolResults(agent, result.thread_id), payments], [PAID, 1]);
  assert.equal((await server.client(KEYS.service).listExecutions()).items.length, 1);
});

test('closing waits for a running function, and aborts one that takes too long', async (t) => {
  const server = await Server.start(t, SCRIPT);
  const began = gate();
  const release = gate<string>();
  const patient = testAgent(t, { ...server.options, tools: [simpleTool('pay', () => (began.open(), release.opened))] });
  const run = patient.run('go', { thread: 't' });
  await began.opened;
  const closed = patient.close();
  await assert.rejects(run, { name: 'AgentClosedError' });
  release.open('PAID');
  await closed;
  await assert.rejects(patient.run('go'), { name: 'AgentClosedError' });

  const signal = gate<AbortSignal>();
  const stuck = simpleTool('pay', (ctx) => (signal.open(ctx.signal), once(ctx.signal, 'abort')));
  const hasty = testAgent(t, { ...server.options, tools: [stuck], shutdownTimeout: 0.05 });
  assert.deepEqual(await toolResults(hasty, 't'), PAID);
  await hasty.start('go');
  await signal.opened;
  await hasty.close();
  assert.equal((await signal.opened).aborted, true);
});

test('a call does not inherit the async context of the request that opened the agent', async (t) => {
  const server = await Server.start(t, SCRIPT);
  const request = new AsyncLocalStorage<string>();
  const agent = testAgent(t, { ...server.options, tools: [simpleTool('pay', () => request.getStore() ?? 'PAID')] });
  await request.run('the first user', () => agent.open());
  await agent.run('go', { thread: 't' });
  assert.deepEqual(await toolResults(agent, 't'), PAID);
});
