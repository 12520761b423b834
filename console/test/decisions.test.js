import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { assertAccessible, open, press, settled, shows, talk } from './support/browser.js';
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
  await settled(page);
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

test('input to a process is approved, and its line says how the process ended', async (t) => {
  const start = (/** @type {string} */ command) => call('execute', { command, background: true });
  const replies = [
    { calls: [start('sh'), start('sleep 300')] },
    { calls: [call('process', { id: 1, input: 'exit 3\n', wait: 30 }), call('process', { id: 2, stop: true })] },
    { text: 'Done.' },
  ];
  const { server, page, visit } = await open(t, { script: [{ replies }] });
  await server.resume(await server.run('Run'), { type: 'approve' }, { type: 'approve' });
  await visit('threads/t');
  await shows(page.locator('.card .about strong'), ['Use a background process']);
  await press(page, 'Approve');
  await shows(talk(page), ['Run', 'Done.']);
  await shows(page.locator('.call .label'), ['Run', 'Run', 'Process 1', 'Process 2']);
  await shows(page.locator('.call .state'), ['Done', 'Done', 'Exit code 3', 'Stopped']);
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
    '/workspace/xU+2066',
    'safeU+00A0U+E0041',
  ]);
  assert.equal(await page.getByText('This has invisible characters').count(), 2);
});

test('no key approves from outside a card, or while the card is out of view', async (t) => {
  const script = [{ replies: [{ text: 'Line\n\n'.repeat(80), calls: [execute('echo one'), execute('echo two')] }] }];
  const { server, page, visit } = await open(t, { script });
  await server.run('Run');
  await visit('threads/t');
  const decided = page.locator('.together [role=status]');
  await settled(page);
  await page.locator('h1').click();
  await page.keyboard.type('okay');
  assert.match(await decided.innerText(), /^0 of 2/);

  await page.getByRole('textbox').press('Escape');
  await page.getByRole('region').evaluate((element) => element.scrollTo(0, 0));
  await page.locator('.latest').waitFor({ state: 'attached' });
  await page.keyboard.press('a');
  assert.match(await decided.innerText(), /^0 of 2/);
  await page.keyboard.press('a');
  await page.getByText('1 of 2 decided').waitFor();
});

test('a card names the file behind a link, and an added line is never drawn as a removed one', async (t) => {
  const replies = [{ calls: [execute('ln -s real.sh notes.txt')] }, { calls: [write('notes.txt', 'new\n')] }];
  const { server, page, visit } = await open(t, { script: [{ replies }] });
  await server.run('Link', { files: { 'real.sh': 'old\r' } });
  await visit('inbox');
  await press(page, 'Approve');
  await shows(page.locator('.about code, .removed code, .added code'), ['/workspace/real.sh', 'oldU+000D', 'new']);
});

test('a number keeps its digits on a card and through an edit', async (t) => {
  const { server, page, visit } = await open(t, { script: doing(execute('true'), execute('false')) });
  await server.run('Run');
  // No built-in tool takes such a number.
  await page.route('**/executions?*status=interrupted*', async (route) => {
    const response = await route.fetch().catch(() => undefined);
    const body = (await response?.text())?.replace('"command":"true"', '$&,"row":9007199254740993,"scale":[1.0,"2.0"]');
    await route.fulfill({ body }).catch(() => {});
  });
  // Older browsers lack this.
  await page.addInitScript(() => Reflect.deleteProperty(JSON, 'rawJSON'));
  await page.route('**/resume', (route) => route.fulfill({ json: {} }));
  await visit('inbox');
  await shows(page.locator('.arguments dd'), ['9007199254740993', '[\n  1.0,\n  "2.0"\n]']);
  await press(page.locator('.card').first(), 'Edit');
  await page.getByLabel('row').fill('18446744073709551617');
  await press(page, 'Approve with edits');
  await page.getByText('row has an integer of over 64 bits').waitFor();
  await page.getByLabel('row').fill('9007199254740995');
  await press(page, 'Approve with edits');
  await page.reload();
  const [request] = await Promise.all([page.waitForRequest('**/resume'), press(page, 'Approve')]);
  assert.match(request.postData() ?? '', /"row":9007199254740995,"scale":\[1\.0,"2\.0"\]/);
  await page.unrouteAll({ behavior: 'ignoreErrors' });
});

test('"Approve the rest" refuses while a card has an unfinished edit or reason', async (t) => {
  const script = doing(execute('echo one'), execute('echo two'), execute('echo three'), execute('echo four'));
  const { server, page, visit } = await open(t, { script });
  await server.run('Run');
  await visit('threads/t');
  const cards = page.locator('.card');
  await press(cards.nth(0), 'Approve');
  await press(cards.nth(1), 'Edit');
  await page.getByRole('textbox', { name: 'command' }).fill('echo edited');
  await press(cards.nth(2), 'Reject');
  await page.getByLabel('Reason').fill('Not this');
  const refusal = page.getByRole('alert').getByText('Nothing was approved');
  await press(page, 'Approve the rest');
  await refusal.waitFor();

  await press(page, 'Approve with edits');
  await refusal.waitFor({ state: 'detached' });
  await cards.nth(3).press('Shift+A');
  await refusal.waitFor();
  await page.getByText('2 of 4 decided').waitFor();
  await press(cards.nth(2), 'Reject');
  await press(page, 'Approve the rest');
  await shows(talk(page), ['Run', 'Done.']);
  assert.match((await server.said()).slice(2).join('|'), /^one.*\|.*edited.*\|.*Not this\|four/s);
});

test('an edit leaves the line ends of untouched lines as they were', async (t) => {
  const cases = [
    ['one\r\ntwo\nthree\r\nfour\rfive\n', 'ONE\ntwo\nthree\nfour\nFIVE\n', 'ONE\r\ntwo\nthree\r\nfour\rFIVE\n'],
    ['a\n\r\nb\r\n\nc\r\nd', 'new\na\n\nb\nmore\n\nd\ne', 'new\na\n\r\nb\r\nmore\r\n\nd\ne'],
    ['a\r\nb\r\n', 'a\nnew\nb\n', 'a\r\nnew\r\nb\r\n'],
  ];
  const script = doing(...cases.map(([proposed], at) => write(`file${at}`, proposed)));
  const { server, page, visit } = await open(t, { script });
  await server.run('Write', { files: { file0: `${cases[0][0]}six\r\n` } });
  await visit('threads/t');
  for (const [at, [, typed]] of cases.entries()) {
    const card = page.locator('.card').nth(at);
    await press(card, 'Edit');
    await card.getByLabel('content').fill(typed);
    await press(card, 'Approve with edits');
  }
  await shows(talk(page), ['Write', 'Done.']);
  for (const [at, [, , wanted]] of cases.entries())
    assert.equal(await server.api('GET', `threads/t/files/workspace/file${at}`), wanted);
});

test('a reviewer decides in the inbox, and the user who asked is offered only their own question', async (t) => {
  const env = { ANN: 'the-only-key-of-ann', FAY: 'the-only-key-of-fay' };
  const keys = Object.keys(env).map((name) => `{ user = "${name}", key_env = "${name}", groups = ["finance"] }`);
  const calls = [write('a.txt', 'one\n'), call('ask_human', { question: 'Which?' })];
  const { server, page, visit } = await open(t, {
    env,
    files: { 'holdfast.toml': `api_keys = [${keys.join()}]` },
    agent: { interrupt_on: { write_file: { reviewers: ['finance'] } } },
    script: [{ replies: [{ text: 'I will write.', calls }, { text: 'Done.' }] }],
    expected: /401/,
  });
  const signIn = async (/** @type {string} */ key) => {
    await page.getByLabel('API key').fill(key);
    await press(page, 'Sign in');
  };
  server.key = env.ANN;
  const { id } = await server.run('Write');
  await visit('inbox');
  await signIn(env.ANN);
  await page.getByText('Waiting for a reviewer in finance').waitFor();
  assert.equal(await page.getByRole('button', { name: 'Approve' }).count(), 0);
  await page.getByLabel('Your answer').fill('That one.');
  await press(page, 'Answer');
  await page.getByText('Nothing waits for you').waitFor();

  await press(page, 'Sign out');
  await page.getByText('needs a key').waitFor();
  await visit('inbox');
  await signIn(env.FAY);
  await page.getByRole('heading', { name: 'Review for ANN' }).waitFor();
  await page.getByText('The agent says: I will write.').waitFor();
  await press(page, 'Approve');
  await page.getByText('Nothing waits for you').waitFor();
  assert.equal((await server.api('GET', `executions/${id}?wait=30`)).status, 'completed');
});

test("an MCP server's form is filled in, and its page is a link", async (t) => {
  const asking = join(import.meta.dirname, '../../tests/service/mcp/asking_server.py');
  const agent = { mcp_servers: { trips: { command: ['python3', asking] } }, auto_approve: true };
  const { server, page, visit } = await open(t, { agent, script: doing(call('trips_book', {})) });
  await server.run('Book');
  await visit('threads/t');
  await page.getByLabel('city').fill('Oslo');
  await assertAccessible(page);
  await press(page, 'Answer');
  assert.equal(
    await page.getByRole('link', { name: 'Open pay.example' }).getAttribute('href'),
    'https://pay.example/1',
  );
  await press(page, 'Continue');
  await shows(talk(page), ['Book', 'Done.']);
  const answers = JSON.parse((await server.said())[2]);
  assert.deepEqual(answers, [{ action: 'accept', content: { city: 'Oslo', seats: 2 } }, { action: 'accept' }]);
});
