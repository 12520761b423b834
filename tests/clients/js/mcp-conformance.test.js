// The MCP project's conformance scenarios for clients, against the real binary.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';

const SUITE = 'node_modules/@modelcontextprotocol/conformance/dist/index.js';
const SCENARIO_COUNT = 26;
/** Holdfast does not exchange a company's ID token for an access token. */
const UNSUPPORTED = ['auth/cross-app-access-complete-flow'];
/** It measures a delay, so it runs by itself, once the others have ended. */
const TIMED = 'sse-retry';

function conformance(...args) {
  const words = ['--import', './mcp-conformance/preload.js', SUITE, 'client', ...args];
  words.push('--command', 'exec node mcp-conformance/client.js', '--timeout', '120000');
  const options = { cwd: import.meta.dirname, encoding: 'utf8', env: { ...process.env, NODE_TEST_CONTEXT: undefined } };
  return spawnSync(process.execPath, words, options);
}

test('the client scenarios pass', () => {
  const { stdout, stderr } = conformance('--suite', 'all');
  const verdicts = [...stdout.matchAll(/^([✓✗]) (\S+):/gmu)];
  const failed = verdicts.filter(([, mark, name]) => mark === '✗' && name !== TIMED).map(([, , name]) => name);
  assert.equal(verdicts.length, SCENARIO_COUNT, stdout + stderr);
  assert.deepEqual(failed, UNSUPPORTED, stdout + stderr);
  // A suite's verdicts leave out the client's own checks, which are that the agent got each result.
  assert.equal(stderr.match(/^Client exited with code/gm)?.length, UNSUPPORTED.length, stderr);
});

test('a broken stream is resumed after the delay that the server names', () => {
  const { status, stderr } = conformance('--scenario', TIMED);
  assert.equal(status, 0, stderr);
});
