import assert from 'node:assert/strict';
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { DONE, call, folder, simpleTool, testAgent, toolResults } from './support/fixtures.js';
import { KEYS, Server } from './support/server.js';

const skill = (name: string, description = 'A skill.') => `---\nname: ${name}\ndescription: ${description}\n---\n`;

test('an agent registers itself, keeps its version, and acts for users', async (t) => {
  const server = await Server.start(t, { go: [call('who'), DONE] });
  const options = { ...server.options, tools: [simpleTool('who', ({ user }) => user)] };
  const first = await testAgent(t, { ...options, system_prompt: 'First.' }).open();
  const same = await testAgent(t, { ...options, system_prompt: 'First.' }).open();
  const second = await testAgent(t, { ...options, system_prompt: 'Second.' }).open();

  const versions = [];
  for (const agent of [first, same, second]) versions.push((await agent.run('go')).agent_version);
  assert.deepEqual(versions, [1, 1, 2]);

  await first.run('go', { thread: 't', user: 'ann' });
  assert.deepEqual(await toolResults(first, 't', 'ann'), [{ content: 'ann', error: undefined }]);
  assert.equal((await server.client(KEYS.ann).getThread('t')).status, 'idle');
  await assert.rejects(first.run('go', { user: '' }), { name: 'InvalidRequestError' });
});

test('local skills are uploaded, and a link that leads out of them is refused', async (t) => {
  const server = await Server.start(t, { go: [DONE] });
  const logo = new Uint8Array([137, 80, 0, 255]);
  const collection = folder({
    'office/pdf/SKILL.md': skill('pdf'),
    'office/pdf/assets/logo.png': logo,
    'office/pdf/node_modules/left-out.js': '',
    'notes/SKILL.md': skill('notes', 'The earlier one.'),
  });
  symlinkSync('..', join(collection, 'around'));
  const later = join(folder({ 'notes/SKILL.md': skill('notes', 'The later one.') }), 'notes');
  const agent = testAgent(t, { ...server.options, skills: [collection, { dir: later }] });
  const { thread_id } = await agent.run('go');

  const { items } = await (await agent.client()).listSkills('helper');
  assert.equal(items.find(({ name }) => name === 'notes')?.description, 'The later one.');
  const pdf = items.find(({ name }) => name === 'pdf')!.path.replace('/SKILL.md', '');
  assert.deepEqual(await agent.readFile(thread_id, `${pdf}/assets/logo.png`), logo);
  assert.equal((await agent.listFiles(thread_id, pdf)).length, 2);

  symlinkSync(join(folder({ secret: 'x' }), 'secret'), join(later, 'link'));
  for (const [source, message] of [
    [later, /link is a link that leads out/],
    [folder(), /there is no SKILL.md/],
    [join(later, 'absent'), /cannot read the skills in/],
  ] as const) {
    const refused = testAgent(t, { ...server.options, skills: [source] });
    await assert.rejects(refused.open(), { name: 'DefinitionError', message });
  }
});

test('each refusal has its own error, and an agent opens once its server is back', async (t) => {
  const server = await Server.start(t, { go: [DONE] });
  const open = (changes: object) => testAgent(t, { ...server.options, ...changes }).open();
  await assert.rejects(open({ apiKey: 'wrong-key-0123456789' }), { name: 'AuthenticationError', status: 401 });
  await assert.rejects(open({ apiKey: KEYS.ann }), { name: 'PermissionDeniedError', code: 'forbidden' });
  await assert.rejects(open({ name: 'base' }), { name: 'ConflictError' });
  await assert.rejects(open({ workspace: folder() }), { name: 'InvalidRequestError', message: /workspace/ });
  await assert.rejects(open({ apiKey: 'hidden\nkey' }), (error: Error) => !error.message.includes('hidden'));

  await server.kill();
  const agent = testAgent(t, { ...server.options, retryFor: 0.2 });
  await assert.rejects(agent.run('go'), { name: 'ServerUnavailableError', message: /cannot reach .*ECONNREFUSED/ });
  await server.listen();
  assert.equal((await agent.run('go')).output, 'Done.');
});

test('a worker whose key is withdrawn says so, and does not wait for ever', async (t) => {
  const server = await Server.start(t, { go: [DONE] });
  const agent = await testAgent(t, { ...server.options, tools: [simpleTool('pay', () => 'PAID')] }).open();
  const refused = assert.rejects(agent.serve(), { name: 'AuthenticationError' });
  await server.kill();
  await server.listen({ HOLDFAST_API_KEYS: `ann:${KEYS.ann}` });
  await refused;
});
