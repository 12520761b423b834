// A program whose one tool notes each call in a file. It never closes its agent.

import { appendFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { Agent, tool } from 'holdfast';
import type { ProgramOptions } from '../support/program.js';

const options = JSON.parse(process.argv[2]!) as ProgramOptions;

const pay = tool({
  name: 'pay',
  description: 'Pays for an item.',
  parameters: { type: 'object', properties: { item: { type: 'string' } }, required: ['item'] },
  idempotent: options.idempotent,
  async run({ item }, { callId, attempt }) {
    appendFileSync('ledger', `${JSON.stringify({ item, callId, attempt })}\n`);
    await setTimeout(item === options.hangOn ? 3_600_000 : 200);
    return `paid for ${item}`;
  },
});

const agent = new Agent({ name: 'helper', tools: [pay], discover_skills: false, ...options.agent });
if (options.mode === 'serve') {
  await agent.serve();
} else {
  const { output } = await agent.run('go', { thread: 't' });
  const { items } = await (await agent.client()).listMessages('t');
  const results = items.filter(({ role }) => role === 'tool').map((tool) => tool.outcome?.error?.code ?? tool.content);
  console.log(JSON.stringify({ output, inputs: items.filter(({ role }) => role === 'user').length, results }));
}
