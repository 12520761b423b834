import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertAccessible, open, press, shows, talk } from './support/browser.js';
import { call, doing, execute, write } from './support/server.js';

test('a change is shown as a diff, edited across a reload, and approved', async (t) => {
  const { server, page, visit } = await open(t, { script: doing(write('a.txt', 'one\nthree\n')) });
  await server.run('Write', { files: { 'a.txt': 'one\ntwo\n' } });
  await visit('threads/t');
  await shows(page.locator('.card .removed code'), ['two']);
  await shows(page.locator('.card .added code'), ['three']);
  await shows(page.locator('.threads .status'), ['Needs you']);
  await assertAccessible(page);
  await press(page, 'Edit');
  await page.getByLabel('content').fill('mine\n');
  await page.reload();
  await press(page, 'Approve with edits');
  await shows(talk(page), ['Write', 'Done.']);
  assert.equal(await server.api('GET', 'threads/t/files/workspace/a.txt'), 'mine\n');
});

test('several calls are decided by keyboard, and no key that is typed into a message decides', async (t) => {
  const script = doing(execute('echo first'), execute('echo second'), execute('echo third'));
  const { server, page, visit } = await open(t, { script });
  await server.run('Run');
  await visit('threads/t');
  await page.getByText('0 of 3 decided').waitFor();
  await page.keyboard.type('jaA');
  assert.equal(await page.getByRole('textbox').inputValue(), 'jaA');
  await page.keyboard.press('Escape');
  await page.keyboard.type('jr');
  await page.getByLabel('Reason').pressSequentially('Not a second');
  await page.keyboard.press('Control+Enter');
  await page.getByText('1 of 3 decided').waitFor();
  await page.keyboard.press('a');
  await page.getByText('2 of 3 decided').waitFor();
  await page.keyboard.press('e');
  await page.getByRole('textbox', { name: 'command' }).fill('echo edited');
  await page.keyboard.press('Control+Enter');

  await shows(talk(page), ['Run', 'Done.']);
  await shows(page.locator('.call .title, .call .state'), [
    'echo first',
    'Done',
    'echo second',
    'Rejected',
    'echo edited',
    'Done',
  ]);
  assert.match((await server.said()).join('|'), /first.*\|.*Not a second.*\|.*edited/s);
});

test('the inbox has every thread that waits, and drops what is decided elsewhere', async (t) => {
  const script = [
    { when: 'Ask', ...doing(call('ask_human', { question: 'Which colour?' }))[0] },
    { when: 'Both', ...doing(write('a', 'A'), write('b', 'B'))[0] },
    ...doing(execute('true')),
  ];
  const { server, page, visit } = await open(t, { script });
  await server.run('Ask');
  await server.run('Both', { thread_id: 'both' });
  const other = await server.run('Other', { thread_id: 'other' });
  await visit('inbox');
  await shows(page.locator('.inbox h2'), ['Ask', 'Both', 'Other']);
  await assertAccessible(page);

  await server.api('POST', `executions/${other.id}/resume`, {
    decisions: { [other.interrupts[0].id]: { type: 'approve' } },
  });
  await shows(page.locator('.inbox h2'), ['Ask', 'Both']);
  await press(page, 'Approve all');
  await page.getByLabel('Your answer').fill('Teal');
  await press(page, 'Answer');
  await shows(page.locator('.inbox h2'), ['Nothing waits for you']);
  await shows(page.locator('.threads .status'), []);
  assert.deepEqual(await server.said(), ['Ask', '', 'Teal', 'Done.']);
  assert.equal(await server.api('GET', 'threads/both/files/workspace/b'), 'B');
});

test('what cannot be seen is marked in a command and in a diff', async (t) => {
  const script = doing(execute('echo a\u202eb\u200b\rc\u001b[2K'), write('x\u2066', 'safe\u00a0\u{e0041}\n'));
  const { server, page, visit } = await open(t, { script });
  await server.run('Hide');
  await visit('inbox');
  await shows(page.locator('.command, .about code, .added code'), [
    'echo aU+202EbU+200BU+000DcU+001B[2K',
    'xU+2066',
    'safeU+00A0U+E0041',
  ]);
  assert.equal(await page.getByText('This has invisible characters').count(), 2);
});
