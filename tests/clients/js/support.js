// The server and the model are those of the console's tests.

import { setTimeout as sleep } from 'node:timers/promises';
import { JSDOM } from 'jsdom';
import { Server } from '../../../console/test/support/server.js';

export { puppet } from '../../../console/test/support/model.js';
export { call, doing, execute, staged, write } from '../../../console/test/support/server.js';

const PATIENCE_MS = 60_000;

/** A server with the agent `helper`, which lasts as long as the test. Its `url` ends in a slash. */
export async function serve(test, setup = {}) {
  const server = new Server(setup);
  test.after(() => server.remove());
  await server.start();
  return server;
}

/** The first true value of `condition`. `state` describes what there is instead. */
export async function until(condition, state = () => '') {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const value = await condition();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`never true: ${condition}\n${JSON.stringify(state())}`);
    await sleep(10);
  }
}

/** Renders a component that only calls `useHook`. `current` is what that last returned. */
export async function renderHook(test, useHook) {
  if (!globalThis.document) {
    const { window } = new JSDOM('', { url: 'http://localhost/' });
    for (const [name, value] of Object.entries({ window, document: window.document, navigator: window.navigator })) {
      Object.defineProperty(globalThis, name, { value, configurable: true });
    }
  }
  // React looks for the DOM as it loads.
  const [{ createElement }, { createRoot }] = await Promise.all([import('react'), import('react-dom/client')]);
  const root = createRoot(document.createElement('div'));
  const hook = { current: undefined, unmount: () => root.unmount() };
  test.after(hook.unmount);
  root.render(createElement(() => void (hook.current = useHook())));
  await until(() => hook.current);
  return hook;
}
