// On a slow network, nothing that is typed is lost, and the screen says what has really been done.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { holdRequests, open, press, secondTab, send, shows, slowNetwork, talk } from './support/browser.js';

const NOTE = { name: 'note.txt', mimeType: 'text/plain', buffer: Buffer.from('note') };

test('what is typed just after a send is kept, also while a new thread opens', async (t) => {
  const { server, page, visit } = await open(t, {});
  await visit('');
  const field = page.getByRole('textbox', { name: 'Message' });
  await field.waitFor();
  await slowNetwork(page);
  await page.keyboard.type('Tidy up\n');
  let typed = '';
  while (!(await page.getByText('Hello.').isVisible())) {
    await page.keyboard.type('do not touch ', { delay: 10 });
    typed += 'do not touch ';
  }
  assert.equal(await field.inputValue(), typed);

  await page.keyboard.type('\nand be quick\nthanks');
  const sent = ['Tidy up', typed.trim(), 'and be quick'];
  await shows(page.locator('.said:not(.unread) > p'), sent);
  assert.equal(await field.inputValue(), 'thanks');
  const { items: threads } = await server.api('GET', 'threads');
  assert.equal(threads.length, 1);
  assert.deepEqual(
    (await server.said(threads[0].id)).filter((text) => text !== 'Hello.'),
    sent,
  );
});

test('a message that is refused comes back in front of what was typed since', async (t) => {
  const agent = { context_schema: { project: { type: 'string', required: true } } };
  const { page, visit } = await open(t, { agent, expected: /422/ });
  await visit('');
  const release = await holdRequests(page, 'POST', /\/executions$/);
  await send(page, 'First');
  await page.keyboard.type('Second\nThird');
  await shows(page.locator('.unread > p'), ['First', 'Second']);
  release();
  await page.getByText('project is required').waitFor();
  assert.equal(await page.getByRole('textbox').inputValue(), 'First\n\nSecond\n\nThird');
});

test('an attachment that was deleted with its thread is never said to be attached', async (t) => {
  const { server, page, visit } = await open(t, { expected: /404/ });
  const attach = async () => {
    await page.locator('input[type=file]').setInputFiles(NOTE);
    await shows(page.locator('.attachments .title'), ['note.txt']);
  };
  const deleteUntitled = async (/** @type {import('playwright-core').Page} */ tab) => {
    await tab.getByRole('link', { name: 'Untitled' }).click();
    await press(tab, 'Delete');
    await press(tab.getByRole('dialog'), 'Delete');
    await shows(tab.locator('.threads .title, h1'), ['New thread']);
  };
  await visit('');
  await attach();
  await deleteUntitled(page);
  await shows(page.locator('.attachments .title'), []);
  await page.getByText('The attachments were deleted with their thread').waitFor();

  await attach();
  await deleteUntitled(await secondTab(page));
  await send(page, 'Read this');
  await page.getByText('Nothing was sent, because the thread no longer has note.txt').waitFor();
  await shows(page.locator('.attachments .title'), []);
  assert.deepEqual((await server.api('GET', 'executions')).items, []);

  await attach();
  await press(page, 'Send');
  await page.getByText('Hello.').waitFor();
  const [text, path] = (await talk(page).first().innerText()).split('\n\nAttached: /');
  const { items: threads } = await server.api('GET', 'threads');
  assert.equal(text, 'Read this');
  assert.equal(await server.api('GET', `threads/${threads[0].id}/files/${path}`), 'note');
});

test('a delete that has been sent offers no Cancel', async (t) => {
  const { server, page, visit } = await open(t, { expected: /404/ });
  await server.run('Hi');
  await visit('threads/t');
  const release = await holdRequests(page, 'DELETE', /\/threads\/t$/);
  await press(page, 'Delete');
  const dialog = page.getByRole('dialog');
  await press(dialog, 'Delete');
  assert.ok(await dialog.getByRole('button', { name: 'Cancel' }).isDisabled());
  for (let presses = 0; presses < 3; presses += 1) await page.keyboard.press('Escape');
  await dialog.getByText('can no longer be cancelled').waitFor();
  release();
  await shows(page.locator('.threads .title, h1'), ['New thread']);
});
