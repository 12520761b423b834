import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { Client } from 'holdfast/client';
import { DONE, REPOSITORY, collect } from './support/fixtures.js';
import { startProxy } from './support/proxy.js';
import { KEYS, Server } from './support/server.js';

interface OpenApiDocument {
  paths: Record<string, Record<string, { operationId: string; requestBody?: unknown }>>;
}

test('each operation of the API has a method of its name, which asks for its route', async () => {
  const document = JSON.parse(readFileSync(join(REPOSITORY, 'openapi/holdfast.json'), 'utf8')) as OpenApiDocument;
  const operations = Object.entries(document.paths).flatMap(([path, methods]) => {
    return Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation }));
  });
  assert.ok(operations.length > 50);

  for (const { path, method, operationId, requestBody } of operations) {
    const asked: string[] = [];
    const client = new Client({
      url: 'http://holdfast.invalid/prefix/',
      retryFor: 0,
      fetch(url, init) {
        asked.push(`${init.method} ${url}`);
        return Promise.reject(new Error('nothing is sent'));
      },
    });
    const name = operationId.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    const send: unknown = Reflect.get(client, name);
    assert.ok(typeof send === 'function', `Client has no method ${name}`);
    const names = Array.from(path.matchAll(/\{(\w+)\}/g), ([, parameter]) => (parameter === 'path' ? '/x' : 'x'));
    const body = name === 'putFile' || name === 'putArchive' ? 'bytes' : {};
    const answer: unknown = send.call(client, ...names, ...(requestBody ? [body] : []));
    await assert.rejects(
      answer instanceof Promise ? answer : collect(answer as AsyncIterable<unknown>),
      /nothing is sent/,
    );
    assert.deepEqual(asked, [`${method.toUpperCase()} http://holdfast.invalid/prefix${path.replace(/\{\w+\}/g, 'x')}`]);
  }
});

test('threads, files, archives and pages', async (t) => {
  const client = (await Server.start(t, { go: [DONE] })).client();
  await client.startExecution({ input: 'go', thread_id: 't' }, { wait: Infinity });
  await client.putFile('t', 'data.json', new Blob(['{"items": []}']));
  assert.equal(new TextDecoder().decode(await client.getFile('t', 'data.json')), '{"items": []}');
  assert.match(new TextDecoder().decode(await client.getPatch('t')), /\+\{"items": \[\]\}/);

  await client.createThread({ id: 'copy' });
  const archive = await new Response(await client.getArchive('t')).blob();
  assert.equal((await client.putArchive('copy', archive)).files, 1);
  await client.forkThread('t', { id: 'fork' });
  const threads = await collect(client.paginate((page) => client.listThreads({ ...page, limit: 2 })));
  assert.deepEqual(threads.map(({ id }) => id).sort(), ['copy', 'fork', 't']);

  await client.deleteThread('t');
  await assert.rejects(client.getThread('t'), { name: 'NotFoundError' });
  await assert.rejects(client.deleteThread('..'), { name: 'InvalidRequestError' });
  await assert.rejects(client.getThread('copy/messages'), { name: 'NotFoundError' });
});

test('the store takes any names, and conditional changes', async (t) => {
  const client = (await Server.start(t, { go: [DONE] })).client(KEYS.service).asUser('ann');
  const item = { namespace: ['users', 'ann', 'a&b=c +'], key: 'k/ü' };
  const { etag } = await client.putStoreItem({ ...item, value: { n: 1 } }, { ifNoneMatch: '*' });
  await client.putStoreItem({ ...item, value: { n: 2 } }, { ifMatch: etag });
  await assert.rejects(client.deleteStoreItem({ ...item, ifMatch: etag }), { name: 'PreconditionFailedError' });

  const read = await client.getStoreItem(item);
  assert.deepEqual([read.namespace, read.value], [item.namespace, { n: 2 }]);
  await client.deleteStoreItem({ ...item, ifMatch: read.etag });
  assert.deepEqual((await client.searchStore({ namespace_prefix: ['users', 'ann'] })).items, []);
});

test('a request that is not safe to repeat is sent once', async (t) => {
  const server = await Server.start(t, { go: [DONE] });
  const proxy = await startProxy(t, server.url);
  const client = new Client({ url: proxy.url, apiKey: () => Promise.resolve(KEYS.ann) });
  proxy.answersToLose.push(/^POST/, /^GET/);
  await assert.rejects(client.createThread(), { name: 'ServerUnavailableError' });
  assert.equal((await client.listThreads()).items.length, 1);
});

test('a rate limit is waited out, unless that takes longer than retryFor', async (t) => {
  const server = await Server.start(t, { go: [DONE] }, { HOLDFAST_REQUESTS_PER_MINUTE: '60' });
  const hasty = new Client({ url: server.url, apiKey: KEYS.ann, retryFor: 0 });
  await assert.rejects(
    async () => {
      for (let sent = 0; sent < 1000; sent++) await hasty.getMe();
    },
    { name: 'RateLimitError', code: 'rate_limited' },
  );
  assert.equal((await server.client().createThread({ id: 't' })).id, 't');
});
