// A model that says each piece when the test tells it to.

import { on, once } from 'node:events';
import { createServer } from 'node:http';

/** @param {import('node:test').TestContext} test */
export async function puppet(test) {
  const server = createServer().listen(0, '127.0.0.1');
  const requests = on(server, 'request');
  await once(server, 'listening');
  test.after(() => server.close().closeAllConnections());
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  return {
    agent: { model: { provider: 'openai', name: 'puppet', base_url: `http://127.0.0.1:${port}/v1` } },

    /** Waits until it is asked. */
    async asked() {
      /** @type {[import('node:http').IncomingMessage, import('node:http').ServerResponse]} */
      const [request, response] = (await requests.next()).value;
      request.resume();
      response.setHeader('Content-Type', 'text/event-stream');
      const send = (/** @type {object} */ choice, usage = /** @type {object | null} */ (null)) =>
        response.write(`data: ${JSON.stringify({ choices: [{ index: 0, ...choice }], usage })}\n\n`);
      return {
        say: (/** @type {string} */ content) => send({ delta: { content } }),
        think: (/** @type {string} */ text) => send({ delta: { reasoning_content: text } }),
        refuse: (/** @type {number} */ status, /** @type {string} */ message, headers = {}) =>
          response.writeHead(status, headers).end(JSON.stringify({ error: { message } })),
        breakOff: () => response.destroy(),
        end() {
          send({ delta: {}, finish_reason: 'stop' }, { prompt_tokens: 1200, completion_tokens: 300 });
          response.end('data: [DONE]\n\n');
        },
      };
    },
  };
}
