import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertAccessible, open, press, send, shows, talk } from './support/browser.js';
import { puppet } from './support/model.js';
import { call, doing, execute } from './support/server.js';

const UNREACHABLE = /net::ERR_/;
const UNTIL_GO = 'until [ -e go ]; do sleep 0.05; done';

test('a thread is started with the chosen agent and an attachment', async (t) => {
  const script = [{ replies: [{ text: 'It is **short**.' }] }];
  const files = { 'other.yaml': '{name: other, model: {provider: scripted, script: replies.json}}' };
  const { server, page, visit } = await open(t, {
    script,
    files,
    flags: ['--agent', 'agent.yaml', '--agent', 'other.yaml'],
  });
  await visit('');
  await page.getByLabel('Agent', { exact: true }).selectOption('other');
  await page
    .locator('input[type=file]')
    .setInputFiles({ name: 'a b#.txt', mimeType: 'text/plain', buffer: Buffer.from('note') });
  await shows(page.locator('.attachments .title'), ['a b#.txt']);
  await page.getByRole('textbox').fill('Read this');
  await page.reload();
  await shows(page.locator('.attachments .title'), ['a b#.txt']);
  await assertAccessible(page);
  await page.getByRole('textbox').press('Enter');

  await shows(page.locator('.reply strong'), ['short']);
  await shows(page.locator('.threads .title'), ['Read this']);
  const { items: threads } = await server.api('GET', 'threads');
  assert.deepEqual(
    threads.map((/** @type {{agent: string}} */ it) => it.agent),
    ['other'],
  );
  const path = (await server.said(threads[0].id))[0].replace('Read this\n\nAttached: /', '');
  assert.equal(
    await server.api('GET', `threads/${threads[0].id}/files/${encodeURI(path).replace('#', '%23')}`),
    'note',
  );
});

test('streamed text outlasts a reload, a retry and a restart, and is never doubled', async (t) => {
  const model = await puppet(t);
  const { server, page, visit } = await open(t, { agent: model.agent, expected: UNREACHABLE });
  await visit('');
  await send(page, 'Greet');
  let reply = await model.asked();
  reply.think('Be kind.');
  reply.say('Grüße ');
  await shows(talk(page), ['Greet', 'Grüße']);
  await page.reload();
  await shows(talk(page), ['Greet', 'Grüße']);
  reply.say('🌍');
  await shows(talk(page), ['Greet', 'Grüße 🌍']);
  await shows(page.locator('.reasoning'), ['Reasoning']);
  await page.getByText('Reasoning').click();
  await shows(page.locator('.reasoning .markdown'), ['Be kind.']);

  reply.breakOff();
  await page.getByText('Asking the model again').waitFor();
  await shows(talk(page), ['Greet']);
  (await model.asked()).say('Hel');
  await shows(talk(page), ['Greet', 'Hel']);

  await server.kill();
  await page.getByText('Reconnecting').waitFor();
  await server.start();
  reply = await model.asked();
  reply.say('Good day');
  await shows(talk(page), ['Greet', 'Good day']);
  reply.end();
  await page.getByText('The agent has finished.').waitFor();
  await shows(talk(page), ['Greet', 'Good day']);
  await shows(page.locator('.offline, .note'), []);
  await page.getByText('1.5K tokens').waitFor();
});

test('a failed run can be retried, and a wait for the model shows its length', async (t) => {
  const model = await puppet(t);
  const { page, visit } = await open(t, { agent: model.agent });
  await visit('');
  await send(page, 'Greet');
  (await model.asked()).refuse(401, 'Wrong key.');
  await page.getByText('Wrong key.').waitFor();
  await page.getByRole('button', { name: 'Retry' }).click();

  (await model.asked()).refuse(429, 'Slow down.', { 'Retry-After': '600' });
  await page.getByText(/Asking the model again in 1\d min: .*Slow down\./).waitFor();
  await shows(talk(page), ['Greet']);
  await shows(page.getByRole('button', { name: 'Retry' }), []);
});

test('a send whose answer was lost is repeated after a reload, and takes effect once', async (t) => {
  const { server, page, visit } = await open(t, { expected: UNREACHABLE });
  await page.route('**/api/v1/executions', (route) =>
    route
      .fetch()
      .then(() => route.abort())
      .catch(() => {}),
  );
  await visit('');
  await send(page, 'Once');
  await page.getByText('Trying again').waitFor();
  await page.goto('about:blank');
  await page.unroute('**/api/v1/executions');
  await visit('');
  await shows(talk(page), ['Once', 'Hello.']);
  assert.equal((await server.api('GET', 'executions')).items.length, 1);
  assert.equal(await page.getByRole('textbox').inputValue(), '');
});

test('a command shows its output as it runs, and the agent can be steered and stopped', async (t) => {
  const todos = [
    { content: 'Look', status: 'completed' },
    { content: 'Build', status: 'in_progress' },
  ];
  const script = [
    { when: 'Build', replies: [{ calls: [call('write_todos', { todos }), execute(`echo begun; ${UNTIL_GO}`)] }] },
    { when: 'Faster', replies: [{ text: 'Hurrying.', calls: [execute('echo again; sleep 600')] }] },
  ];
  const { server, page, visit } = await open(t, { script, agent: { auto_approve: true } });
  await server.api('POST', 'executions', { input: 'Build', thread_id: 't' });
  await visit('threads/t');
  await shows(page.locator('.output.live'), ['begun']);
  await shows(page.locator('.plan .title, .plan .state'), ['Build', '1 of 2']);
  await send(page, 'Faster');
  await shows(page.locator('.unread p'), ['Faster']);
  await page.reload();
  await shows(page.locator('.output.live, .unread p'), ['begun', 'Faster']);
  await assertAccessible(page);

  await server.api('PUT', 'threads/t/files/workspace/go', new Uint8Array());
  await shows(talk(page), ['Build', 'Faster', 'Hurrying.']);
  await shows(page.locator('.output.live, .unread p'), ['again']);
  await press(page, 'Stop');
  await page.getByText('Stopped. Send a message').waitFor();
  assert.deepEqual(
    (await server.api('GET', 'executions')).items.map((/** @type {{status: string}} */ it) => it.status),
    ['cancelled'],
  );
});

test('subagents of one name nest under their own calls, live and later', async (t) => {
  const side = (/** @type {string} */ when) => ({
    when,
    replies: [{ text: `Going ${when}.`, calls: [execute(`echo ${when}; ${UNTIL_GO}`)] }, { text: `${when} is clear.` }],
  });
  const tasks = doing(call('task', { description: 'Left' }), call('task', { description: 'Right' }));
  const script = [side('Left'), side('Right'), { when: 'Thanks', replies: [{ text: 'Welcome.' }] }, ...tasks];
  const { server, page, visit } = await open(t, { script, agent: { auto_approve: true } });
  await server.api('POST', 'executions', { input: 'Scout', thread_id: 't' });
  await visit('threads/t');
  const calls = page.locator('.column > .reply > .calls > .call');
  await shows(calls.nth(0).locator('.markdown, .output'), ['Going Left.', 'Left']);
  await shows(calls.nth(1).locator('.markdown, .output'), ['Going Right.', 'Right']);
  await server.api('PUT', 'threads/t/files/workspace/go', new Uint8Array());
  await page.getByText('The agent has finished.').waitFor();

  await server.run('Thanks');
  await page.reload();
  await shows(talk(page), ['Scout', 'Done.', 'Thanks', 'Welcome.']);
  await calls.nth(1).locator('summary').click();
  await shows(page.locator('.subagent .markdown'), ['Going Right.', 'Right is clear.']);
});

test('a failure is explained, and a thread can be renamed and deleted', async (t) => {
  const { server, page, visit } = await open(t, {
    script: [{ when: 'Known', replies: [{ text: 'Yes.' }] }],
    expected: /404/,
  });
  await server.run('Strange');
  await visit('threads/t');
  await page.getByRole('alert').getByText('no script matches').waitFor();
  await press(page, 'Rename');
  await page.getByLabel('Title').fill('Oddity');
  await assertAccessible(page);
  await page.getByLabel('Title').press('Enter');
  await shows(page.locator('.threads .title, h1'), ['Oddity', 'Oddity']);
  await press(page, 'Delete');
  await press(page.getByRole('dialog'), 'Delete');
  await shows(page.locator('.threads .title, h1'), ['New thread']);
  await visit('threads/t');
  await page.getByText('There is no thread t.').waitFor();
});

test('a long thread opens at its end, and keeps the place as earlier messages are added', async (t) => {
  const { server, page, visit } = await open(t, {});
  await server.run(
    Array.from({ length: 1999 }, (_, at) => ({ role: at % 2 ? 'assistant' : 'user', content: `Line ${at}` })),
  );
  await visit('threads/t');
  await page.getByText('Hello.').waitFor();
  assert.equal(await talk(page).count(), 40);
  const first = page.getByText('Line 1960');
  const before = await first.evaluate(async (element) => {
    await new Promise(requestAnimationFrame);
    element.closest('.page')?.scrollTo(0, 0);
    return element.getBoundingClientRect().y;
  });
  await page.getByText('Line 1920').waitFor();
  assert.ok(Math.abs(before - ((await first.boundingBox())?.y ?? 0)) < 2);
  await press(page, 'Latest');
  await shows(page.locator('.latest'), []);
});

test('below a prefix, every request keeps it', async (t) => {
  const { server, page } = await open(t, {});
  const prefix = `${server.url}some/where/`;
  await server.run('Hi');
  await page.route('**', async (route) => {
    const url = route.request().url();
    if (!url.startsWith(prefix)) return route.abort();
    // The page may close while a request is under way.
    return route
      .fetch({ url: url.replace(prefix, server.url) })
      .then((response) => route.fulfill({ response }))
      .catch(() => {});
  });
  await page.goto(`${prefix}#/threads/t`);
  await shows(talk(page), ['Hi', 'Hello.']);
});

test('an agent that needs a context says how to start it, and the message is kept', async (t) => {
  const agent = { context_schema: { project: { type: 'string', required: true } } };
  const { server, page, visit } = await open(t, { agent, expected: /422/ });
  await visit('');
  await send(page, 'Hi');
  await page.getByText(/project is required.*start the thread by the API/).waitFor();
  assert.equal(await page.getByRole('textbox').inputValue(), 'Hi');
  await server.run('First', { context: { project: 'p' } });
  await visit('threads/t');
  await page.getByText('Hello.').waitFor();
  await send(page, 'Second');
  await shows(page.locator('.said:not(.unread) > p'), ['First', 'Second']);
});

test('a call links to its file, also by a path that goes up', async (t) => {
  const script = doing(call('read_file', { file_path: 'd/../a.txt' }));
  const { server, page, visit } = await open(t, { script });
  await server.run('Read', { files: { 'a.txt': 'outer', 'd/a.txt': 'inner' } });
  await visit('threads/t');
  await page.locator('.call summary').click();
  await page.getByRole('link', { name: 'Open the file' }).click();
  await shows(page.locator('.detail .output'), ['outer']);
});
