import assert from 'node:assert/strict';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { assertAccessible, open, press, settled, shows, talk } from './support/browser.js';
import { call, staged, write } from './support/server.js';

const FIX = call('edit_file', { file_path: 'a.txt', old_string: 'two', new_string: 'three' });

test('changes are listed with their diffs as text, and only the chosen files are written', async (t) => {
  const setup = staged(FIX, write('b\u202e.html', '<img src=x>\n'), write('x.log', 'x\n'));
  const { server, page, visit } = await open(t, setup);
  await server.run('Fix');
  await visit('threads/t');
  await shows(page.locator('.card > .about :is(strong, .diff-size)'), ['Write 2 changed files to the folder', '+2−1']);
  await shows(page.locator('.offered summary code'), ['a.txt', 'bU+202E.html']);
  await shows(page.locator('.line.added code'), ['three', '<img src=x>']);
  await shows(page.locator('.stays code'), ['x.log']);
  await settled(page);
  await assertAccessible(page);
  await page.getByLabel('Write all files').uncheck();
  assert.ok(await page.getByRole('button', { name: 'Approve 0 of 2 files' }).isDisabled());
  await page.getByLabel('Write /workspace/a.txt').check();
  await page.reload();
  await press(page, 'Approve 1 of 2 files');
  await shows(page.locator('.written'), ['Wrote 1 file to the folder: a.txt']);
  assert.equal(readFileSync(server.path('project/a.txt'), 'utf8'), 'one\nthree\n');
  assert.ok(!existsSync(server.path('project/b\u202e.html')));
});

test('in the inbox, many files come by the page, a long diff comes whole, and a rejection has its reason', async (t) => {
  const long = `${'x'.repeat(999)}\n`.repeat(100) + 'THE END\n';
  const many = Array.from({ length: 52 }, (_, at) => write(`many/${at}`, `${at}\n`));
  const { server, page, visit } = await open(t, staged(write('long.txt', long), ...many));
  await server.run('Write');
  await visit('inbox');
  await press(page, 'Show more files (3 left)');
  await page.locator('.offered > li').nth(52).waitFor();
  assert.equal(await page.locator('.diff').count(), 0);
  await page.locator('.offered summary', { hasText: 'long.txt' }).click();
  await press(page, 'Show the whole diff');
  await page.getByText('THE END').waitFor();
  await press(page, 'Reject');
  await page.getByLabel('Reason').fill('Too many');
  await press(page, 'Reject');
  await visit('threads/t');
  await page.getByText('As you wish.').waitFor();
  assert.ok(!existsSync(server.path('project/long.txt')));
});

test('a conflict names its file', async (t) => {
  const { server, page, visit } = await open(t, staged(FIX));
  await server.run('Fix');
  writeFileSync(server.path('project/a.txt'), 'one\nmine\n');
  await visit('threads/t');
  await press(page, 'Approve');
  await shows(page.locator('.conflicts code'), ['a.txt']);
  assert.equal(readFileSync(server.path('project/a.txt'), 'utf8'), 'one\nmine\n');
});

test('a tool is approved for the thread and asks again, and one step is taken back', async (t) => {
  const script = [{ replies: [{ calls: [write('a', '1')] }, { calls: [write('b', '2')] }, { text: 'Done.' }] }];
  const { server, page, visit } = await open(t, { script });
  await server.run('Write');
  await visit('threads/t');
  await press(page, 'Always…');
  await page.getByLabel('This tool').check();
  await press(page, 'Approve for this thread');
  await shows(talk(page), ['Write', 'Done.']);
  await page.locator('.dock summary').click();
  await press(page, 'Ask again');
  await shows(page.locator('.dock summary'), []);
  assert.deepEqual((await server.api('GET', 'threads/t/approvals')).items, []);

  await visit('threads/t/timeline');
  await page.locator('.kind-result a').last().click();
  await press(page, 'Take back');
  await press(page.getByRole('dialog'), 'Take back');
  await page.getByText('Every step is a checkpoint').waitFor();
  const { items } = await server.api('GET', 'threads/t/files/workspace');
  assert.deepEqual(
    items.map((/** @type {{path: string}} */ file) => file.path),
    ['/workspace/b'],
  );
});
