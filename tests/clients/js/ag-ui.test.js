// `@ag-ui/client` checks the order and the shape of events itself. It only warns of some faults, and resolves on
// RUN_ERROR and on a cut stream, so each run here fails on any warning and gives its last event.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { test } from 'node:test';
import { HttpAgent } from '@ag-ui/client';
import { call, doing, puppet, serve, staged, until, write } from './support.js';

const PICK = {
  name: 'pick_colour',
  description: 'Lets the user pick a colour.',
  parameters: { type: 'object', properties: { hint: { type: 'string' } } },
};
const delegate = (description) => call('task', { description, subagent_type: 'general-purpose' });

function frontEnd(t, server, config = {}) {
  const warn = t.mock.method(console, 'warn', () => {});
  const agent = new HttpAgent({ url: `${server.url}ag-ui/helper`, threadId: 't', ...config });
  const app = {
    agent,
    events: [],
    of: (type) => app.events.filter((event) => event.type === type),
    said: () => agent.messages.map(({ role, content }) => `${role}: ${content}`),
    async run(parameters) {
      const events = (app.events = []);
      await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
      assert.deepEqual(
        warn.mock.calls.map((it) => it.arguments),
        [],
      );
      return events.at(-1);
    },
    send(content, parameters) {
      agent.addMessage({ id: crypto.randomUUID(), role: 'user', content });
      return app.run(parameters);
    },
  };
  return app;
}

const resolving = (outcome, payload) => ({
  resume: outcome.interrupts.map(({ id }) => ({ interruptId: id, status: 'resolved', payload })),
});

test('a conversation streams, and the history that comes back is not added again', async (t) => {
  const todos = [{ content: 'Greet', status: 'completed' }];
  const script = [
    { when: 'Plan', replies: [{ calls: [call('write_todos', { todos })] }, { text: 'It is planned.' }] },
    { replies: [{ text: 'Hello there,\u2028you.', delay_ms: 5 }] },
  ];
  const server = await serve(t, { script });
  const system = { id: 's', role: 'system', content: 'Be brief.' };
  const app = frontEnd(t, server, { initialState: { page: 1 }, initialMessages: [system] });

  const last = await app.send('Hi.', { runId: 'r1' });
  assert.deepEqual(last, { type: 'RUN_FINISHED', threadId: 't', runId: 'r1', outcome: { type: 'success' } });
  const deltas = app.of('TEXT_MESSAGE_CONTENT').map((event) => event.delta);
  assert.equal(deltas.join(''), 'Hello there,\u2028you.');

  assert.equal((await app.send('Plan.')).type, 'RUN_FINISHED');
  assert.deepEqual(app.agent.state, { page: 1, todos });
  assert.deepEqual(JSON.parse(app.of('TOOL_CALL_ARGS')[0].delta), { todos });
  const contents = app.agent.messages.map((message) => message.content);
  assert.deepEqual(contents, ['Be brief.', ...(await server.said())]);
  assert.equal(contents.length, 7);

  const reloaded = frontEnd(t, server);
  assert.deepEqual((await reloaded.run()).outcome, { type: 'success' });
  assert.deepEqual(reloaded.agent.messages, app.agent.messages.slice(1));
});

test('an approval is resumed after a restart, and a repeat changes nothing', async (t) => {
  const server = await serve(t, { script: doing(write('a', 'theirs')) });
  const app = frontEnd(t, server);
  const { outcome } = await app.send('Write.');
  const [{ reason, toolCallId, responseSchema }] = outcome.interrupts;
  assert.deepEqual([reason, toolCallId], ['tool_call', app.of('TOOL_CALL_START')[0].toolCallId]);
  assert.deepEqual(responseSchema.required, ['approved']);
  await server.kill();
  await server.start();

  const refusal = await app.run(resolving(outcome, { approved: 'yes' }));
  assert.deepEqual([refusal.type, refusal.code], ['RUN_ERROR', 'invalid_decisions']);

  // CopilotKit adds the payload as the call's result.
  const payload = { approved: true, editedArgs: { file_path: 'a', content: 'mine' } };
  app.agent.addMessage({ id: 'echo', role: 'tool', toolCallId, content: JSON.stringify(payload) });
  assert.deepEqual((await app.run(resolving(outcome, payload))).outcome, { type: 'success' });
  assert.deepEqual([app.of('TOOL_CALL_START').length, app.of('TOOL_CALL_RESULT').length], [0, 1]);
  assert.equal(await server.api('GET', 'threads/t/files/workspace/a'), 'mine');
  const said = app.said();
  assert.match(said[2], /^tool: A person changed/);
  assert.equal(said.length, 4);

  assert.deepEqual((await app.run(resolving(outcome, payload))).outcome, { type: 'success' });
  assert.deepEqual(app.said(), said);
});

test('changes to a folder are shown with their diff, and taken in part', async (t) => {
  const server = await serve(t, staged(write('b.txt', 'new\n'), write('c.txt', 'other\n')));
  const app = frontEnd(t, server);
  const { outcome } = await app.send('Write.');
  const [{ reason, toolCallId, message, metadata, responseSchema }] = outcome.interrupts;
  assert.deepEqual([reason, toolCallId, metadata.changes.files], ['confirmation', undefined, 2]);
  assert.match(message, /^Write 2 changed files to the folder\? \+2 -0\n[^]*\n\+new\n/);
  assert.deepEqual(responseSchema.properties.editedArgs.required, ['paths']);

  const paths = ['/workspace/b.txt'];
  const last = await app.run(resolving(outcome, { approved: true, editedArgs: { paths } }));
  assert.deepEqual(last.outcome, { type: 'success' });
  assert.deepEqual(app.of('CUSTOM').find(({ name }) => name === 'holdfast.changes_written').value, { paths, files: 1 });
  assert.deepEqual(
    ['b', 'c'].map((name) => existsSync(server.path(`project/${name}.txt`))),
    [true, false],
  );
});

test('a tool is approved for the rest of the thread', async (t) => {
  const script = [{ replies: [{ calls: [write('a', '1')] }, { calls: [write('b', '2')] }, { text: 'Done.' }] }];
  const app = frontEnd(t, await serve(t, { script }));
  const { outcome } = await app.send('Write.');
  assert.deepEqual(outcome.interrupts[0].responseSchema.properties.always.enum, ['call', 'tool']);
  assert.equal((await app.run(resolving(outcome, { approved: true, always: 'ever' }))).code, 'invalid_decisions');
  const last = await app.run(resolving(outcome, { approved: true, always: 'tool' }));
  assert.deepEqual(last.outcome, { type: 'success' });
});

test('a question is answered, or cancelled', async (t) => {
  const asks = ['Which?', 'Why?'].map((question) => call('ask_human', { question }));
  const app = frontEnd(t, await serve(t, { script: doing(...asks) }));
  const [first, second] = (await app.send('Ask.')).outcome.interrupts;
  assert.deepEqual([first.reason, first.message], ['input_required', 'Which?']);
  const resume = [
    { interruptId: first.id, status: 'resolved', payload: 'Blue.' },
    { interruptId: second.id, status: 'cancelled' },
  ];
  assert.deepEqual((await app.run({ resume })).outcome, { type: 'success' });
  assert.equal(app.said()[2], 'tool: Blue.');
  assert.match(app.agent.messages[3].error, /refused/);
});

test('the front end runs a tool', async (t) => {
  const server = await serve(t, { script: doing(call('pick_colour', { hint: 'warm' })) });
  const app = frontEnd(t, server);
  const { outcome } = await app.send('Pick.', { tools: [PICK] });
  const { toolCallId } = app.of('TOOL_CALL_START')[0];
  assert.deepEqual(outcome, { type: 'success', pendingToolCallIds: [toolCallId] });

  app.agent.addMessage({ id: 'mine', role: 'tool', toolCallId, content: 'red' });
  assert.deepEqual((await app.run({ tools: [PICK] })).outcome, { type: 'success' });
  assert.deepEqual(app.said(), ['user: Pick.', 'assistant: ', 'tool: red', 'assistant: Done.']);
  assert.equal(app.agent.messages[2].id, 'mine');
  assert.deepEqual(await server.said(), ['Pick.', '', 'red', 'Done.']);
});

test('nested subagents are suspended for an approval, and go on', async (t) => {
  const writer = { name: 'writer', description: 'Writes.' };
  const agent = { subagents: [{ name: 'lead', description: 'Leads.', subagents: [writer] }] };
  const to = (subagent_type, description) => [call('task', { description, subagent_type })];
  const script = [
    { when: 'Go', replies: [{ calls: to('lead', 'Lead.') }, { text: 'All done.' }] },
    { when: 'Lead', replies: [{ calls: to('writer', 'Write.') }, { text: 'Led.' }] },
    { when: 'Write', replies: [{ text: 'Writing.', calls: [write('a', 'x')] }, { text: 'Written.' }] },
  ];
  const server = await serve(t, { agent, script });
  const app = frontEnd(t, server);
  const { outcome } = await app.send('Go.');
  const [outer, inner] = app.of('SUBAGENT_STARTED');
  assert.deepEqual([outer.name, inner.name, inner.parentSubagentRunId], ['lead', 'writer', outer.subagentRunId]);
  assert.equal(outcome.interrupts[0].subagentRunId, inner.subagentRunId);
  const suspended = { type: 'suspended', interruptIds: [outcome.interrupts[0].id] };
  assert.deepEqual(app.of('SUBAGENT_FINISHED')[0].outcome, suspended);

  assert.deepEqual((await app.run(resolving(outcome, { approved: true }))).outcome, { type: 'success' });
  assert.deepEqual(
    app.of('SUBAGENT_FINISHED').map((event) => [event.subagentRunId, event.result]),
    [
      [inner.subagentRunId, 'Written.'],
      [outer.subagentRunId, 'Led.'],
    ],
  );
  const replies = app.agent.messages.filter(
    (it) => it.role === 'assistant' && it.subagentRunId === inner.subagentRunId,
  );
  assert.deepEqual(
    replies.map((it) => it.content),
    ['Writing.', 'Written.'],
  );
  assert.deepEqual(await server.said(), ['Go.', '', 'Led.', 'All done.']);
});

test('subagents speak side by side, and one that fails is closed', async (t) => {
  const script = [
    { when: 'Go', replies: [{ calls: ['One.', 'Two.', 'Unscripted.'].map(delegate) }, { text: 'Done.' }] },
    { when: 'One', replies: [{ text: 'a b c d', delay_ms: 5 }] },
    { when: 'Two', replies: [{ text: 'e f g h', delay_ms: 5 }] },
  ];
  const app = frontEnd(t, await serve(t, { script }));
  assert.deepEqual((await app.send('Go.')).outcome, { type: 'success' });
  const theirs = app.agent.messages.filter((it) => it.subagentRunId).map((it) => it.content);
  assert.deepEqual(theirs.sort(), ['a b c d', 'e f g h']);
  assert.equal(app.agent.messages.filter((it) => it.error).length, 1);
});

test('reasoning streams, and a retry takes back the text of the failed attempt', async (t) => {
  const model = await puppet(t);
  const app = frontEnd(t, await serve(t, { agent: model.agent }));
  const running = app.send('Hi.');
  const first = await model.asked();
  first.say('Wrong');
  await until(() => app.said().includes('assistant: Wrong'), app.said);
  first.breakOff();

  const second = await model.asked();
  await until(() => app.said().length === 1, app.said);
  second.think('Hm.');
  await until(() => app.said().includes('reasoning: Hm.'), app.said);
  second.say('Right.');
  second.end();
  assert.deepEqual((await running).outcome, { type: 'success' });
  assert.deepEqual(app.said(), ['user: Hi.', 'reasoning: Hm.', 'assistant: Right.']);
  assert.equal(app.of('CUSTOM')[0].name, 'holdfast.model_retry');
});

test('a second front end joins a run half-way, and both see it cancelled', async (t) => {
  const model = await puppet(t);
  const server = await serve(t, { agent: model.agent });
  const [one, two] = [frontEnd(t, server), frontEnd(t, server)];
  const runs = [one.send('Hi.')];
  (await model.asked()).say('Half');
  await until(() => one.said().includes('assistant: Half'), one.said);
  runs.push(two.run());
  await until(() => two.said().includes('assistant: Half'), two.said);

  const { items } = await server.api('GET', 'executions');
  await server.api('POST', `executions/${items[0].id}/cancel`, {});
  for (const last of await Promise.all(runs)) assert.deepEqual(last.outcome, { type: 'cancelled' });
  assert.deepEqual(two.said(), ['user: Hi.', 'assistant: Half']);
});

test('a failure is RUN_ERROR', async (t) => {
  const app = frontEnd(t, await serve(t, { script: [{ when: 'Other', replies: [{ text: 'No.' }] }] }));
  const last = await app.send('Hi.');
  assert.deepEqual([last.type, last.code], ['RUN_ERROR', 'model_error']);
  assert.match(last.message, /no script matches/);
});
