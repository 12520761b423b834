import assert from 'node:assert/strict';
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { DONE, call, collect, folder, scripted, testAgent } from './support/fixtures.js';

const write = (file_path: string, content: string) => call('write_file', { file_path, content });

test('a staged folder gets only the approved files', async (t) => {
  const workspace = folder();
  const agent = testAgent(t, {
    model: scripted({
      go: [write('a.txt', 'a\n'), call('task', { subagent_type: 'fixer', description: 'fix' }), DONE],
      fix: [write('b.txt', 'b\n'), DONE],
    }),
    workspace,
    review: 'effects',
    subagents: [{ name: 'fixer', description: 'Fixes.', isolated: true }],
  });

  const paused = await agent.run('go');
  const offer = paused.interrupts[0]!;
  const paths = ['/workspace/a.txt', '/workspace/b.txt'];
  assert.deepEqual([offer.kind, offer.changes?.files, offer.paths], ['changes', 2, paths]);
  const { items } = await (await agent.client()).listChanges(paused.id, { path: '/workspace/b.txt' });
  assert.deepEqual(
    items.map(({ patch }) => patch.endsWith('+b\n')),
    [true],
  );
  assert.deepEqual(readdirSync(workspace), []);

  const decisions = { [offer.id]: { type: 'edit', args: { paths: ['/workspace/b.txt'] } } } as const;
  const events = await collect(agent.streamResume(paused, decisions));
  assert.deepEqual(events.find((event) => event.type === 'changes_written')?.paths, ['/workspace/b.txt']);
  assert.deepEqual([readdirSync(workspace), readFileSync(join(workspace, 'b.txt'), 'utf8')], [['b.txt'], 'b\n']);
});

test('a standing approval, a recording and a revert', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [write('a.txt', 'a'), write('b.txt', 'b'), DONE] }) });
  const paused = await agent.run('go', { thread: 't' });
  const { id, scopes } = paused.interrupts[0]!;
  assert.deepEqual(scopes, ['call', 'tool']);
  assert.equal((await agent.resume(paused, { [id]: { type: 'approve_always', scope: 'tool' } })).status, 'completed');

  const client = await agent.client();
  assert.equal((await client.listApprovals('t')).items[0]?.tool, 'write_file');
  await client.deleteApproval('t', id);
  assert.deepEqual((await client.listApprovals('t')).items, []);
  assert.equal((await client.getRecording('t')).test.version, 1);

  const [first, second] = (await client.listCheckpoints('t')).items.filter((each) => each.changed_files);
  assert.deepEqual((await client.revertStep('t', { checkpoint_id: first!.id })).paths, ['/workspace/a.txt']);
  await client.putFile('t', 'b.txt', 'changed');
  await assert.rejects(client.revertStep('t', { checkpoint_id: second!.id }), {
    name: 'ConflictError',
    code: 'conflict',
  });
});
