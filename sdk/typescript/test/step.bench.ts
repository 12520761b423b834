// Times a step with a function as its tool: a scripted reply, a claim, the function, its result, and their commits.

import { Agent } from 'holdfast';
import { DONE, SILENT, call, folder, scripted, simpleTool } from './support/fixtures.js';

const STEPS = 200;
const ROUNDS = 7;

// The arguments differ, so that the server does not take the steps for a loop.
const replies = Array.from({ length: STEPS }, (_, step) => call('echo', { step }));
await using agent = new Agent({
  name: 'bench',
  model: scripted({ go: [...replies, DONE] }),
  tools: [simpleTool('echo', ({ callId }) => callId)],
  dataDir: folder(),
  logger: SILENT,
});

await agent.run('go');
const times = [];
for (let round = 0; round < ROUNDS; round++) {
  const began = performance.now();
  await agent.run('go');
  times.push((performance.now() - began) / STEPS);
}
const sorted = times.sort((a, b) => a - b).map((ms) => ms.toFixed(2));
console.log(
  `${sorted[ROUNDS >> 1]} ms a step: the median of ${ROUNDS} runs of ${STEPS} steps (${sorted[0]} to ${sorted.at(-1)})`,
);
