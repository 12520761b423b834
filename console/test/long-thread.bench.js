// How a thread of 2,000 messages opens, and how long its frames take while a reply streams in.

import { test } from 'node:test';
import { open, send } from './support/browser.js';

const REPLY = `## Result\n\nThe **fit** converged, with \`chi2 = 1.04\`. ${'The residuals show no trend. '.repeat(8)}\n\n- one\n- two\n\n\`\`\`sh\nmake test\n\`\`\``;

/**
 * The times between frames until the agent has finished. It runs in the page.
 * @returns {Promise<number[]>}
 */
async function frames() {
  /** @type {number[]} */
  const times = [];
  while (!document.querySelector('.working')) await new Promise(requestAnimationFrame);
  while (document.querySelector('.working')) times.push(await new Promise(requestAnimationFrame));
  return times.slice(1).map((time, at) => time - times[at]);
}

test('2,000 messages', async (t) => {
  const script = [
    { when: 'Stream', replies: [{ text: `${REPLY}\n\n`.repeat(6), delay_ms: 10 }] },
    { replies: [{ text: 'The end.' }] },
  ];
  const { server, page, visit } = await open(t, { script });
  await server.run(
    Array.from({ length: 1999 }, (_, at) =>
      at % 2 ? { role: 'assistant', content: REPLY } : { role: 'user', content: `Question ${at}` },
    ),
  );
  await visit('inbox');
  await page.getByText('Nothing waits').waitFor();
  const began = performance.now();
  await visit('threads/t');
  await page.waitForFunction(() => document.querySelector('.reply'));
  t.diagnostic(`opens in ${Math.round(performance.now() - began)} ms`);

  const measured = page.evaluate(frames);
  await send(page, 'Stream');
  const times = (await measured).sort((a, b) => a - b);
  const at = (/** @type {number} */ share) => times[Math.floor((times.length - 1) * share)].toFixed(1);
  t.diagnostic(`${times.length} frames while streaming: median ${at(0.5)} ms, 95th percentile ${at(0.95)} ms`);

  const steps = await page.evaluate(async () => {
    const steps = [];
    while (document.querySelector('.earlier')) {
      const began = performance.now();
      document.querySelector('.transcript .page')?.scrollTo(0, 0);
      await new Promise(requestAnimationFrame);
      await new Promise((resolve) => setTimeout(resolve));
      steps.push(performance.now() - began);
    }
    return steps.sort((a, b) => a - b);
  });
  t.diagnostic(`${steps.length} steps back to the first message: median ${Math.round(steps[steps.length >> 1])} ms`);
});
