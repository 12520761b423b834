import assert from 'node:assert/strict';
import { existsSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { Agent, callTool, listAgents, listTools } from 'holdfast';
import { BINARY, DONE, SILENT, call, eventually, folder, scripted, testAgent } from './support/fixtures.js';
import { childrenOf, isRunning, ledger, startProgram } from './support/program.js';

test('the server dies with its program, and the next run goes on and calls no function twice', async (t) => {
  const cwd = folder();
  const agent = { model: scripted({ go: [...['tea', 'cake', 'jam'].map((item) => call('pay', { item })), DONE] }) };
  const first = startProgram(t, cwd, { agent, mode: 'run', hangOn: 'cake' });
  await eventually(() => ledger(cwd).length === 2);
  const [server] = childrenOf(first.child.pid!);
  assert.ok(isRunning(server!));
  first.child.kill('SIGKILL');
  await eventually(() => !isRunning(server!));

  // The program never closes its agent, and must end all the same.
  const { stdout, stderr, code } = await startProgram(t, cwd, { agent, mode: 'run' }).ended;
  assert.equal(code, 0, stderr);
  const results = ['paid for tea', 'outcome_unknown', 'paid for jam'];
  assert.deepEqual(JSON.parse(stdout), { output: 'Done.', inputs: 1, results });
  assert.deepEqual(
    ledger(cwd).map(({ item }) => item),
    ['tea', 'cake', 'jam'],
  );
});

test('`await using` stops the server, whose command line holds no secret', async () => {
  const database = join(folder(), 'own.db');
  let server: number | undefined;
  {
    const model = scripted({ go: [DONE] });
    await using agent = new Agent({ name: 'helper', model, database: `sqlite://${database}`, logger: SILENT });
    await Promise.all([agent.run('go'), agent.run('go')]);
    const servers = childrenOf(process.pid);
    assert.equal(servers.length, 1);
    server = servers[0];
    assert.equal(readFileSync(`/proc/${server}/cmdline`, 'utf8'), `${BINARY}\0serve\0--private\0`);
  }
  assert.deepEqual([isRunning(server!), existsSync(database)], [false, true]);
});

test('a server that dies fails those who wait, and the next call starts another', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [{ text: 'One, two, three.', delay_ms: 200 }] }) });
  const started = await agent.start('go');
  const waiting = agent.wait(started);
  process.kill(childrenOf(process.pid)[0]!, 'SIGKILL');
  await assert.rejects(waiting, { name: 'ServerUnavailableError', message: /private server has ended \(SIGKILL\)/ });
  assert.equal((await agent.wait(started)).output, 'One, two, three.');
});

test("a second agent of the same name and folder is refused, since it would take the first one's calls", async (t) => {
  const options = { model: scripted({ go: [DONE] }), dataDir: folder() };
  const first = await testAgent(t, options).open();
  const second = testAgent(t, options);
  await assert.rejects(second.open(), { name: 'DefinitionError', message: /helper is already open/ });
  await first.close();
  assert.equal((await second.run('go')).output, 'Done.');
});

test('closing during the start leaves no server', async (t) => {
  const agent = testAgent(t, { model: scripted({ go: [DONE] }) });
  const refused = assert.rejects(agent.run('go'), { name: 'AgentClosedError' });
  await agent.close();
  await refused;
  assert.deepEqual(childrenOf(process.pid), []);
});

test('a start that fails says why, and the binary may be on PATH', async (t) => {
  const model = scripted({ go: [DONE] });
  const misspelt = testAgent(t, { model, sandbox: { timout: 5 } });
  await assert.rejects(misspelt.open(), { name: 'ServerStartError', message: /timout.*did you mean `timeout`/ });

  const { PATH } = process.env;
  t.after(() => Object.assign(process.env, { PATH, HOLDFAST_BIN: BINARY }));
  const agent = testAgent(t, { model });
  process.env.HOLDFAST_BIN = join(folder(), 'absent');
  await assert.rejects(agent.open(), { name: 'ServerStartError', message: /absent, which HOLDFAST_BIN names/ });
  delete process.env.HOLDFAST_BIN;
  process.env.PATH = folder();
  await assert.rejects(agent.open(), { name: 'ServerStartError', message: /put the binary on PATH/ });
  await assert.rejects(listAgents(), { name: 'ServerStartError' });
  symlinkSync(BINARY, join(process.env.PATH, 'holdfast'));
  assert.equal((await agent.run('go')).output, 'Done.');
});

test('the registries are listed, and a tool is called, with no model', async () => {
  assert.deepEqual((await listAgents()).find(({ name }) => name === 'deep_agent')?.aliases, ['deepagent']);
  assert.ok((await listTools({ tags: ['docking'] })).some(({ name }) => name === 'run_docking'));

  const workspace = folder({ 'notes.txt': 'INSIDE' });
  assert.match(await callTool('read_file', { file_path: 'notes.txt' }, { workspace }), /INSIDE/);
  const absent = callTool('read_file', { file_path: 'absent' }, { workspace });
  await assert.rejects(absent, { name: 'ToolError', code: 'not_found' });
  await assert.rejects(listTools({ agent: 'nobody' }), { name: 'HoldfastError', message: /nobody/ });
});
