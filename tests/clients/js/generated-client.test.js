// openapi-typescript on openapi/holdfast.json: a program on its types compiles, and runs.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { serve, write } from './support.js';

const run = (program, ...args) =>
  execFileSync(`../node_modules/.bin/${program}`, args, { cwd: `${import.meta.dirname}/generated`, stdio: 'inherit' });

test('a generated client starts, approves and type-checks', async (t) => {
  run('openapi-typescript', '../../../../openapi/holdfast.json', '--output', 'build/api.d.ts');
  run('tsc', '--strict', '--module', 'nodenext', '--target', 'es2022', '--outDir', 'build', 'program.ts');
  const { startAndApprove } = await import('./generated/build/program.js');

  const calls = [write('a', 'old'), write('b', 'old')];
  const server = await serve(t, { script: [{ replies: [{ calls }, { text: 'Done.' }] }] });
  const done = await startAndApprove(server.url);
  assert.deepEqual([done.status, done.metadata], ['completed', { ticket: 7 }]);
  const read = async (name) =>
    (await fetch(`${server.url}api/v1/threads/${done.thread_id}/files/workspace/${name}`)).text();
  assert.deepEqual([await read('a'), await read('b')], ['old', 'new']);
});
