import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Agent, type Interrupt } from 'holdfast';
import { DONE, SILENT, collect, simpleTool } from './support/fixtures.js';
import { KEYS, Server } from './support/server.js';

test('a service states groups and trusted context', async (t) => {
  const server = await Server.start(t, { go: [DONE] }, { HOLDFAST_TRUSTED_CONTEXT: 'tenant' });
  const service = server.client(KEYS.service);
  const user = { name: 'zoë', groups: ['a,b', 'büro'], context: { tenant: 'Ærø 🙂' } };
  const me = await service.asUser(user).getMe();
  assert.deepEqual({ name: me.user, groups: me.groups, context: me.context }, user);
  assert.throws(() => service.asUser({ name: 'zoë', group: ['acme'] } as never), /\{ name, groups, context \}/);

  const agent = new Agent({ name: 'helper', ...server.options, logger: SILENT, access: { groups: ['büro'] } });
  t.after(() => agent.close());
  const result = await agent.run('go', { user });
  assert.deepEqual([result.status, result.user], ['completed', 'zoë']);
  await assert.rejects(agent.run('go', { user: 'zoë' }), { name: 'NotFoundError' });
});

test('onInterrupt leaves reviewed calls to their reviewers', async (t) => {
  const names = ['refund', 'notify'];
  const server = await Server.start(t, { go: [{ calls: names.map((name) => ({ name, args: {} })) }, DONE] });
  const agent = new Agent({
    name: 'helper',
    ...server.options,
    logger: SILENT,
    tools: names.map((name) => simpleTool(name, () => 'ok')),
    interrupt_on: { refund: { reviewers: ['finance'] }, notify: true },
  });
  t.after(() => agent.close());
  const asked: string[] = [];
  const options = { user: 'ann', onInterrupt: ({ name }: Interrupt) => asked.push(name) > 0 };

  const paused = await agent.run('go', options);
  assert.deepEqual([paused.status, paused.interrupts.map(({ name }) => name)], ['interrupted', ['refund']]);
  const last = (await collect(agent.stream('go', { ...options, thread: 'streamed' }))).at(-1);
  assert.deepEqual(last?.type === 'execution_interrupted' && last.interrupts.map(({ name }) => name), ['refund']);
  assert.deepEqual(asked, ['notify', 'notify']);

  const reviewer = server.client(KEYS.service).asUser({ name: 'fay', groups: ['finance'] });
  const waiting = (await reviewer.listInterrupts()).items.find(({ execution_id }) => execution_id === paused.id)!;
  await reviewer.resumeExecution(paused.id, { [waiting.id]: 'approve' });
  assert.equal((await agent.wait(paused)).output, 'Done.');
  await agent.close();
});

test("usage, an admin's list, secrets and sign-ins", async (t) => {
  const server = await Server.start(t, { go: [DONE] }, { HOLDFAST_SECRET_KEY: '5e'.repeat(32) });
  const ann = server.client();
  const { id } = await ann.startExecution({ input: 'go', metadata: { customer: 'acme' } }, { wait: Infinity });
  const [group] = (await ann.listUsage({ group_by: 'metadata.customer' })).items;
  assert.deepEqual([group?.key, group?.executions], ['acme', 1]);
  const [seen] = (await server.client(KEYS.admin).listExecutions({ all: true, user: 'ann' })).items;
  assert.deepEqual([seen?.id, seen?.user, seen?.output], [id, 'ann', null]);

  await ann.putSecret('CRM_TOKEN', { value: 'crm-0123456789' });
  assert.equal((await ann.listSecrets()).items[0]?.name, 'CRM_TOKEN');
  await ann.deleteSecret('CRM_TOKEN');
  assert.deepEqual([(await ann.listSecrets()).items, (await ann.listSignIns()).items], [[], []]);
});
