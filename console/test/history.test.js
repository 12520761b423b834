// The conversation and the timeline show what really happened.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertAccessible, loseAnswer, open, press, shows } from './support/browser.js';
import { call, doing, execute, write } from './support/server.js';

const THANKS = { when: 'Thanks', replies: [{ text: 'Welcome.' }] };

test('edited, answered, rejected and stopped calls show as such after a later turn and a reload', async (t) => {
  const todos = [{ content: 'Never planned', status: 'pending' }];
  const first = [execute('echo proposed'), write('a', 'A'), execute('echo refused'), call('write_todos', { todos })];
  const second = [execute('echo begun; sleep 600'), execute('echo never')];
  const script = [THANKS, { replies: [{ calls: first }, { calls: second }] }];
  const { server, page, visit } = await open(t, { script, agent: { interrupt_on: { write_todos: true } } });
  const answer = { type: 'respond', message: 'No need.' };
  const edit = { type: 'edit', args: { command: 'echo edited' } };
  const paused = await server.resume(await server.run('Run'), edit, answer, { type: 'reject' }, answer);
  const ended = server.resume(paused, { type: 'approve' }, { type: 'approve' });
  await visit('threads/t');
  await shows(page.locator('.output.live'), ['begun']);
  await press(page, 'Stop');
  await ended;
  await server.run('Thanks');
  await page.reload();
  await page.getByText('Welcome.').waitFor();

  const endings = ['Answered, not run', 'Rejected', 'Answered, not run', 'Stopped', 'Stopped, not started'];
  const titles = ['echo edited', 'a', 'echo refused', '', 'echo begun; sleep 600', 'echo never'];
  await shows(page.locator('.call .title'), titles);
  await shows(page.locator('.call .tag, .call .state'), ['edited', 'Done', ...endings]);
  await shows(page.locator('.plan'), []);
  await page.locator('.call summary').nth(1).click();
  await page.locator('.call summary').nth(0).click();
  await page.getByText('What the agent had proposed').click();
  await shows(page.locator('.call .command'), ['echo edited', 'echo proposed']);
  await shows(page.locator('.footnotes > *'), ['Approved with edits', 'Answered']);
  await assertAccessible(page);

  await visit('threads/t/timeline');
  await shows(page.locator('.kind-result .tag'), endings.toReversed());
  await shows(page.locator('.kind-result .title').last(), ['Run echo edited']);
});

test("a subagent's edited call, and a call that nobody answered, show as such later", async (t) => {
  const script = [
    THANKS,
    { when: 'Inner', ...doing(execute('echo proposed'))[0] },
    { replies: [{ calls: [call('task', { description: 'Inner' })] }, { text: 'Done.' }] },
  ];
  const { server, page, visit } = await open(t, { script });
  await server.resume(await server.run('Delegate'), { type: 'edit', args: { command: 'echo edited' } });
  await server.run('Thanks');
  await visit('threads/t');
  await page.locator('.call summary').click();
  await shows(page.locator('.subagent :is(.title, .tag, .state)'), ['echo edited', 'edited', 'Done']);

  const hasty = await open(t, { script: doing(execute('true')), agent: { limits: { approval_timeout: 1 } } });
  await hasty.server.run('Run');
  await hasty.visit('threads/t');
  await shows(hasty.page.locator('.call .state'), ['Not answered in time']);
});

test('a step shows its diff or says that it is not recorded, and a rewind shows what it undid', async (t) => {
  const paths = ['/host/a', '/memories/b', '/tmp/c', '/workspace/d'];
  const mounts = { '/host': { dir: './host', writable: true }, '/memories': { store: ['shared'] } };
  const { server, page, visit } = await open(t, {
    script: doing(...paths.map((path) => write(path, `${path}\n`))),
    files: { 'host/old': '' },
    agent: { auto_approve: true, mounts },
  });
  await server.run('Write');
  await visit('threads/t/timeline');
  const note = 'Changes in /host and /memories are not recorded, so they are not shown.';
  for (const path of paths) {
    await page.getByRole('link', { name: `Write ${path}` }).click();
    await shows(page.locator('.detail h2'), [`Write ${path}`]);
    const found = /host|memories/.test(path) ? 'No recorded file changed.' : path;
    await shows(page.locator('.changes > p, .change .added code'), [note, found]);
  }

  const { items } = await server.api('GET', 'threads/t/checkpoints');
  await server.api('POST', 'threads/t/rewind', { checkpoint_id: items[1].id });
  await page.getByRole('link', { name: 'Rewound' }).click();
  await shows(page.locator('.change .removed code'), ['/workspace/d', '/tmp/c']);
  await page.getByText('are not recorded, so they were not undone').waitFor();
  await assertAccessible(page);
});

test('a diff shows the change, and only names what is ignored', async (t) => {
  const { server, page, visit } = await open(t, {
    script: doing(write('.venv/pyvenv.cfg', 'x\n'), write('app.py', 'fixed\n')),
    agent: { auto_approve: true },
  });
  await server.run('Write');
  const { items } = await server.api('GET', 'threads/t/checkpoints');
  await visit(`threads/t/timeline/${items[1].id}`);
  await press(page, 'Since then');
  await shows(page.locator('.changes > p, .change .added code'), [
    'Changed, and left out as ignored: /workspace/.venv/',
    'fixed',
  ]);
});

test('a fork whose answer was lost is not made twice', async (t) => {
  const { server, page, visit } = await open(t, { expected: /net::ERR_|409/ });
  const { checkpoint_id: checkpoint } = await server.run('Hi');
  await visit(`threads/t/timeline/${checkpoint}`);
  await loseAnswer(page, '**/fork');
  await press(page, 'Fork');
  const message = await page.getByRole('dialog').innerText();
  await page.reload();
  await press(page, 'Fork');
  await shows(page.locator('h1'), ['Fork of Hi']);
  assert.equal((await server.api('GET', 'threads')).items.length, 2);
  assert.match(message, /Fork was not confirmed.*It may have been done/s);

  await page.goBack();
  await press(page, 'Fork');
  await shows(page.locator('.threads .title'), ['Fork of Hi', 'Fork of Hi', 'Hi']);
});
