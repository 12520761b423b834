import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { gunzipSync } from 'node:zlib';
import { assertAccessible, open, press, send, shows, talk } from './support/browser.js';
import { write } from './support/server.js';

test('files are previewed and downloaded', async (t) => {
  const { server, page, visit } = await open(t, {});
  const image = await page.screenshot({ clip: { x: 0, y: 0, width: 7, height: 5 } });
  await server.run('Hi', {
    files: { 'out/naïve #1.txt': 'plain words', 'dot.png': { base64: image.toString('base64') } },
  });
  await visit('threads/t/files');
  await shows(page.locator('.rows .title'), ['out', 'dot.png']);
  await page.getByRole('link', { name: 'dot.png' }).click();
  const width = page
    .getByRole('img')
    .evaluate((/** @type {HTMLImageElement} */ it) => it.decode().then(() => it.naturalWidth));
  assert.equal(await width, 7);
  await page.getByRole('link', { name: 'out folder' }).click();
  await page.getByRole('link', { name: 'naïve' }).click();
  await page.reload();
  await shows(page.locator('.output'), ['plain words']);
  await assertAccessible(page);

  const [file] = await Promise.all([page.waitForEvent('download'), press(page, 'Download')]);
  assert.equal(readFileSync(await file.path(), 'utf8'), 'plain words');
  const [archive] = await Promise.all([page.waitForEvent('download'), press(page, 'Download the folder')]);
  assert.equal(archive.suggestedFilename(), 'out.tar.gz');
  assert.ok(gunzipSync(readFileSync(await archive.path())).includes('plain words'));
});

test('a checkpoint shows its diff, and the thread is forked from it and rewound to it', async (t) => {
  const step = (/** @type {string} */ when) => ({
    when,
    replies: [{ calls: [write('a', `${when}\n`)] }, { text: `Wrote ${when}.` }],
  });
  const { server, page, visit } = await open(t, {
    script: ['one', 'two', 'three'].map(step),
    agent: { auto_approve: true },
  });
  await server.run('one');
  await server.run('two');
  await visit('threads/t/timeline');
  await page.getByRole('link', { name: 'Write a' }).first().click();
  await shows(page.locator('.change .line'), ['1-one', '1+two']);
  await assertAccessible(page);
  await page.getByRole('link', { name: 'Wrote one.' }).click();
  await page.getByText('No file changed.').waitFor();
  await press(page, 'Since then');
  await shows(page.locator('.change .added code'), ['two']);

  await press(page, 'Fork');
  await shows(page.locator('h1'), ['Fork of one']);
  await shows(talk(page), ['one', 'Wrote one.']);
  await page.goBack();
  await press(page, 'Rewind');
  await press(page.getByRole('dialog'), 'Rewind');
  await shows(talk(page), ['one', 'Wrote one.']);
  assert.equal(await server.api('GET', 'threads/t/files/workspace/a'), 'one\n');
  await send(page, 'three');
  await shows(talk(page), ['one', 'Wrote one.', 'three', 'Wrote three.']);
  await page.getByText('The agent has finished.').waitFor();

  const { items } = await server.api('GET', 'threads/t/checkpoints');
  const left = items.findLast((/** @type {{abandoned: boolean}} */ it) => it.abandoned);
  await server.api('POST', 'threads/t/rewind', { checkpoint_id: left.id });
  await shows(talk(page), ['one', 'Wrote one.', 'two', 'Wrote two.']);
});

test("an agent's skills come with their warnings, and its tools with what they lack", async (t) => {
  const files = {
    'skills/tidy/SKILL.md': '---\nname: tidy\ndescription: Tidies <b>up</b>.\n---\n',
    'skills/broken/SKILL.md': 'No head.',
  };
  const tool = {
    name: 'plot',
    description: 'Plots.',
    parameters: { type: 'object' },
    command: ['true'],
    requires: { env: ['PLOT_KEY'] },
  };
  const { page, visit } = await open(t, { files, agent: { skills: ['skills'], tools: [tool] } });
  await visit('agents');
  await page.getByText('Tidies <b>up</b>.').waitFor();
  await page.locator('.note', { hasText: 'broken' }).waitFor();
  await page
    .getByRole('listitem')
    .filter({ hasText: /plot.*unavailable.*PLOT_KEY/ })
    .waitFor();
  await assertAccessible(page);
});
