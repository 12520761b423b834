// The client that the conformance suite starts, with the URL of a scenario's server as its argument. It serves an agent that
// has this server, and then does only what a user would: it opens links, and accepts forms.

import assert from 'node:assert/strict';
import { call, doing, Server } from '../../../../console/test/support/server.js';

const MAX_PAUSES = 10;
const scenario = process.env.MCP_CONFORMANCE_SCENARIO;
const given = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}');

const CALLS = {
  tools_call: call('s_add_numbers', { a: 1, b: 2 }),
  'elicitation-sep1034-client-defaults': call('s_test_client_elicitation_defaults', {}),
  'sse-retry': call('s_test_reconnection', {}),
};
/** In these, no call can succeed. */
const WITHOUT_RESULT = ['initialize', 'auth/resource-mismatch', 'auth/scope-retry-limit'];

/** An operator knows where the client is registered. The suite does not say, so this asks the scenario's server. */
async function issuer() {
  const { origin, pathname } = new URL(process.argv[2]);
  const metadata = await fetch(`${origin}/.well-known/oauth-protected-resource${pathname}`);
  return (await metadata.json()).authorization_servers[0];
}

const oauth = scenario.startsWith('auth/') && {
  issuer: given.client_id && (await issuer()),
  client_id: given.client_id,
  client_secret: given.client_secret,
  private_key: given.private_key_pem,
  grant: scenario.includes('client-credentials') ? 'client_credentials' : undefined,
  // Other scenarios would fetch this URL, which is not on loopback.
  client_metadata_url:
    scenario === 'auth/basic-cimd' ? 'https://conformance-test.local/client-metadata.json' : undefined,
};
const server = new Server({
  agent: {
    mcp_servers: { s: { url: process.argv[2], oauth: oauth || undefined } },
    auto_approve: true,
    sandbox: { shell: false },
  },
  script: doing(CALLS[scenario] ?? call('s_test-tool', {})),
  env: { HOLDFAST_SECRET_KEY: '01'.repeat(32) },
});
process.on('SIGTERM', () => server.remove().then(() => process.exit(1)));

try {
  await server.start();
  let execution = await server.run('Go.');
  for (let pauses = 0; execution.status === 'interrupted' && pauses < MAX_PAUSES; pauses++) {
    const [{ kind, url }] = execution.interrupts;
    if (kind === 'authorization') {
      const page = await fetch(url);
      assert.ok(page.ok, await page.text());
      execution = await server.api('GET', `executions/${execution.id}?wait=30`);
    } else {
      execution = await server.resume(execution, { type: 'approve' });
    }
  }
  assert.equal(execution.status, 'completed');
  const { items } = await server.api('GET', 'threads/t/messages');
  const result = items.find((message) => message.role === 'tool');
  assert.equal(result.status === 'ok', !WITHOUT_RESULT.includes(scenario), result.content);
} finally {
  await server.remove();
}
