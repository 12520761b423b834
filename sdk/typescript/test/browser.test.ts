import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { delimiter, join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { chromium } from 'playwright-core';
import { PACKAGE, call } from './support/fixtures.js';
import { KEYS, Server } from './support/server.js';

const IMPORTS = {
  'holdfast/client': '/dist/client/index.js',
  'eventsource-parser': '/node_modules/eventsource-parser/dist/index.js',
};

/** Serves an empty page and the built files, with no bundler. Returns the origin. */
async function servePage(t: TestContext): Promise<string> {
  const server = createServer(({ url = '' }, response) => {
    const isScript = url.endsWith('.js');
    const page = `<script type="importmap">${JSON.stringify({ imports: IMPORTS })}</script>`;
    response.setHeader('Content-Type', isScript ? 'text/javascript' : 'text/html');
    response.end(isScript ? readFileSync(join(PACKAGE, url)) : page);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** This runs in the page. */
async function talk(options: { url: string; apiKey: string }) {
  const { Client } = await import('holdfast/client');
  const client = new Client(options);
  const stream = await client.streamExecution({ input: 'go', thread_id: 't' });
  const decisions: Record<string, 'approve'> = {};
  for await (const event of stream) {
    if (event.type === 'execution_interrupted') for (const { id } of event.interrupts) decisions[id] = 'approve';
  }
  let text = '';
  for await (const event of await client.streamResume(stream.executionId, decisions)) {
    if (event.type === 'message_delta') text += event.text;
  }
  const file = new TextDecoder().decode(await client.getFile('t', 'hello.txt'));
  const error = await client.getThread('absent').catch((thrown: Error) => thrown.name);
  return { text, file, error };
}

test('in a browser, through CORS, the client streams and approves', async (t) => {
  const candidates = (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, 'chromium'));
  const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
  assert.ok(executablePath, 'put chromium on the PATH, or name it in CHROMIUM');
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  t.after(() => browser.close());

  const origin = await servePage(t);
  const replies = [
    call('write_file', { file_path: 'hello.txt', content: 'Hello.' }),
    { text: 'Grüße aus 東京.', delay_ms: 10 },
  ];
  const server = await Server.start(t, { go: replies }, { HOLDFAST_CORS_ORIGINS: origin });
  const options = { url: server.url, apiKey: KEYS.ann, retryFor: 0 };
  const page = await browser.newPage();

  await page.goto(origin);
  assert.deepEqual(await page.evaluate(talk, options), {
    text: 'Grüße aus 東京.',
    file: 'Hello.',
    error: 'NotFoundError',
  });

  await page.goto(await servePage(t));
  await assert.rejects(page.evaluate(talk, options), /cors_origins/);
});
