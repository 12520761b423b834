// Deciding while other cards come and go, and while another tab decides too.

/** @import {Page} from 'playwright-core' */
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertAccessible, holdRequests, loseAnswer, open, press, secondTab } from './support/browser.js';
import { settled, shows, slowNetwork, talk } from './support/browser.js';
import { doing, execute, write } from './support/server.js';

/**
 * A script that asks to echo each word in a step of its own.
 * @param {string} when
 * @param {string[]} words
 */
const echoing = (when, ...words) => ({
  when,
  replies: [...words.map((word) => ({ calls: [execute(`echo ${word}`)] })), { text: 'Done.' }],
});

/**
 * @param {Page} page
 * @param {string} text
 */
const cardWith = (page, text) => page.locator('.card', { hasText: text });

/**
 * The commands that wait for a decision.
 * @param {import('./support/server.js').Server} server
 */
async function waiting(server) {
  /** @type {{items: {interrupts: {args: {command: string}}[]}[]}} */
  const { items } = await server.api('GET', 'executions?status=interrupted');
  return items.flatMap(({ interrupts }) => interrupts.map(({ args }) => args.command)).sort();
}

test('a card stays under the pointer while others are decided and arrive, and new ones go last', async (t) => {
  const script = [echoing('A', 'a1', 'a2'), echoing('B', 'b1'), echoing('C', 'c1')];
  const { server, page, visit } = await open(t, { script });
  await server.run('A', { thread_id: 'a' });
  await server.run('C', { thread_id: 'c' });
  await server.run('B', { thread_id: 'b' });
  await visit('inbox');
  const other = await secondTab(page);
  await settled(page);
  await slowNetwork(page);
  const target = cardWith(page, 'echo b1').getByRole('button', { name: 'Approve' });
  const aim = await target.boundingBox();
  assert.ok(aim);

  await press(cardWith(page, 'echo a1'), 'Approve');
  await page.mouse.move(aim.x + 5, aim.y + 5);
  await press(cardWith(other, 'echo c1'), 'Approve');
  await cardWith(page, 'echo a2').waitFor();
  assert.deepEqual(await target.boundingBox(), aim);
  await shows(page.locator('.count'), ['2']);
  assert.deepEqual(await target.boundingBox(), aim);
  await shows(page.locator('.command'), ['echo a1', 'echo c1', 'echo b1', 'echo a2']);
  await cardWith(page, 'echo c1').getByText('Approved elsewhere').waitFor();

  await Promise.all([page.waitForResponse('**/resume'), page.mouse.click(aim.x + 5, aim.y + 5)]);
  assert.deepEqual(await waiting(server), ['echo a2']);
  await cardWith(page, 'echo b1').getByText('Approved').waitFor();
  await assertAccessible(page);
  await press(page, 'Clear decided');
  await shows(page.locator('.card:not(.decided) .command'), ['echo a2']);
  await shows(cardWith(page, 'echo a1'), []);
});

test('a card that has just appeared ignores clicks and keys', async (t) => {
  const { server, page, visit } = await open(t, { script: doing(execute('echo one'), execute('echo two')) });
  await visit('inbox');
  await page.getByText('Nothing waits for you').waitFor();
  await page.evaluate(() => {
    const observer = new MutationObserver(() => {
      const card = document.querySelector('.card');
      if (!card) return;
      observer.disconnect();
      card.dispatchEvent(new KeyboardEvent('keydown', { key: 'a', bubbles: true, cancelable: true }));
      for (const button of document.querySelectorAll('.decisions button'))
        button.dispatchEvent(new MouseEvent('click', { detail: 1, bubbles: true, cancelable: true }));
    });
    observer.observe(document.body, { childList: true, subtree: true });
  });
  await server.run('Run');
  await settled(page);
  await shows(page.locator('.together [role=status]'), ['0 of 2 decided. Nothing runs until all are.']);
  assert.equal(await page.getByRole('textbox').count(), 0);
});

test('a card that has just been pushed aside ignores clicks', async (t) => {
  const { server, page, visit } = await open(t, { script: doing(execute('echo one'), execute('echo two')) });
  await server.run('Run');
  await visit('inbox');
  await settled(page);
  await page.locator('.inbox section').evaluate(async (section) => {
    section.style.paddingTop = '100px';
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    section.querySelector('button')?.dispatchEvent(new MouseEvent('click', { detail: 1, bubbles: true }));
  });
  await settled(page);
  await shows(page.locator('.together [role=status]'), ['0 of 2 decided. Nothing runs until all are.']);
});

test('a reason that is being typed stays in its field when another tab decides that card', async (t) => {
  const { server, page, visit } = await open(t, { script: [echoing('A', 'a1'), echoing('B', 'b1')] });
  await server.run('A', { thread_id: 'a' });
  await server.run('B', { thread_id: 'b' });
  await visit('inbox');
  const other = await secondTab(page);
  await press(cardWith(page, 'echo a1'), 'Reject');
  await page.keyboard.type('No, ');
  await press(cardWith(other, 'echo a1'), 'Approve');
  await shows(page.locator('.count'), ['1']);
  await page.keyboard.type('jam a backup in first');
  await page.keyboard.press('Control+Enter');

  assert.deepEqual(await waiting(server), ['echo b1']);
  assert.equal(await page.getByLabel('Reason').inputValue(), 'No, jam a backup in first');
  await shows(page.getByRole('alert'), ['Approved elsewhere, and it ran.']);
  await press(page, 'Dismiss');
  await shows(page.locator('.command'), ['echo b1']);
});

test('text that is typed outside any field decides nothing', async (t) => {
  const script = doing(execute('echo one'), execute('echo two'), execute('echo three'));
  const { server, page, visit } = await open(t, { script });
  await server.run('Run');
  for (const view of ['inbox', 'threads/t']) {
    await visit(view);
    await press(page.locator('.card').first(), 'Approve');
    await page.keyboard.type('also take a backup');
    await press(page.locator('.card').last(), 'Edit');
    await press(page, 'Back');
    await page.keyboard.type('and wait');
    await page.locator('.card').last().locator('.command').click();
    await page.keyboard.type('that, and Alt');
    await shows(page.locator('.together [role=status]'), ['1 of 3 decided. Nothing runs until all are.']);
    await press(page, 'Undo');
  }
});

for (const view of ['inbox', 'threads/t']) {
  test(`a rejection that comes after another tab's approval leaves a lasting notice, at ${view}`, async (t) => {
    const { server, page, visit } = await open(t, { script: [echoing('A', 'first', 'second')], expected: /409|422/ });
    await server.run('A');
    await visit(view);
    const other = await secondTab(page);
    await press(page, 'Reject');
    const release = await holdRequests(page, 'POST', /\/resume$/);
    await press(page, 'Reject');
    await press(other, 'Approve');
    await cardWith(page, 'echo second').waitFor();
    release();

    const notice = ['Your decision was not applied. Approved elsewhere, and it ran.'];
    await shows(page.getByRole('alert'), notice);
    await press(cardWith(page, 'echo second'), 'Approve');
    await shows(page.locator('.card .command'), ['echo first']);
    await page.reload();
    await shows(page.getByRole('alert'), notice);
    await shows(page.locator('.sidebar .tag'), ['notice']);
    await assertAccessible(page);
    await press(page, 'Dismiss');
    await shows(page.locator('.card, .sidebar .tag'), []);
  });
}

test('a notice shows the edit that ran, a stop, and a decision whose answer was lost', async (t) => {
  const script = [echoing('A', 'a1'), echoing('B', 'b1'), echoing('C', 'c1')];
  const { server, page, visit } = await open(t, { script, expected: /net::ERR_/ });
  const edited = await server.run('A', { thread_id: 'a' });
  const stopped = await server.run('B', { thread_id: 'b' });
  await server.run('C', { thread_id: 'c' });
  await visit('inbox');
  await press(cardWith(page, 'echo a1'), 'Reject');
  await press(cardWith(page, 'echo b1'), 'Reject');
  await loseAnswer(page, '**/resume');
  await press(cardWith(page, 'echo c1'), 'Approve');
  await server.resume(edited, { type: 'edit', args: { command: 'echo other' } });
  await server.api('POST', `executions/${stopped.id}/cancel`);
  await shows(page.getByRole('alert'), [
    'Approved with edits elsewhere, and it ran.',
    'The run was stopped before anyone decided.',
    'Your decision was not confirmed. Approved, and it ran.',
  ]);
  await shows(page.locator('.command'), ['echo a1', 'echo other', 'echo b1', 'echo c1']);
});

test('a call that is asked again because its file has changed gets a new card', async (t) => {
  const { server, page, visit } = await open(t, { script: doing(write('a.txt', 'new\n')) });
  await server.run('Write', { files: { 'a.txt': 'old\n' } });
  await visit('threads/t');
  await shows(page.locator('.card .removed code'), ['old']);
  await server.api('PUT', 'threads/t/files/workspace/a.txt', new TextEncoder().encode('an hour of work\n'));
  await press(page, 'Approve');
  await shows(page.locator('.card:not(.decided) .removed code'), ['an hour of work']);
  await page.getByText('The files have changed since this was last asked').waitFor();
  await press(page, 'Reject');
  await press(page, 'Reject');
  await shows(talk(page), ['Write', 'Done.']);
  await shows(page.locator('.call .state'), ['Rejected']);
  assert.equal(await server.api('GET', 'threads/t/files/workspace/a.txt'), 'an hour of work\n');
});
