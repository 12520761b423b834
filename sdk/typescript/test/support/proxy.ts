// A proxy in front of a test's server, which loses answers and breaks connections when the test says so.

import { once } from 'node:events';
import { createServer, request, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { TestContext } from 'node:test';

export async function startProxy(t: TestContext, target: string) {
  const answersToLose: RegExp[] = [];
  const server = createServer((incoming, outgoing) => {
    const { method, headers, url = '' } = incoming;
    const onAnswer = (answer: IncomingMessage) => {
      const index = answersToLose.findIndex((pattern) => pattern.test(`${method} ${url}`));
      if (index >= 0) {
        answersToLose.splice(index, 1);
        outgoing.destroy();
        return;
      }
      outgoing.writeHead(answer.statusCode!, answer.headers).flushHeaders();
      answer.on('error', () => outgoing.destroy()).pipe(outgoing);
    };
    const forwarded = request(target + url, { method, headers, agent: false }, onAnswer);
    forwarded.on('error', () => outgoing.destroy());
    outgoing.on('close', () => forwarded.destroy());
    incoming.pipe(forwarded);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** Each pattern, such as `/^POST .*resume/`, loses one answer, after the server has acted on the request. */
    answersToLose,
    breakConnections: () => server.closeAllConnections(),
  };
}
