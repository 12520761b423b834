// React's `useStream`, in the latest LangGraph SDK and in the versions that agent-chat-ui and deep-agents-ui lock.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { describe, it } from 'node:test';
import { doing, puppet, renderHook, serve, staged, until, write } from './support.js';

const human = (content) => ({ messages: [{ type: 'human', content }] });

/** Passes connections on to the server, until `cut` breaks those that are open. */
async function relay(test, server) {
  const sockets = new Set();
  const listener = createServer((near) => {
    const far = connect(new URL(server.url).port, '127.0.0.1');
    for (const socket of [near, far]) sockets.add(socket.on('error', () => {}));
    near.pipe(far).pipe(near);
  }).listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const cut = () => sockets.forEach((socket) => socket.destroy());
  test.after(() => (listener.close(), cut()));
  return { url: `http://127.0.0.1:${listener.address().port}/`, cut };
}

for (const sdk of ['@langchain/langgraph-sdk', 'langgraph-sdk-1.8', 'langgraph-sdk-1.0']) {
  /** `texts` has every text that was ever shown. */
  async function mount(test, { url }, options = {}) {
    const { useStream } = await import(`${sdk}/react`);
    const chat = { texts: new Set(), runs: [] };
    await renderHook(test, () => {
      const stream = useStream({
        apiUrl: `${url}langgraph`,
        assistantId: 'helper',
        fetchStateHistory: true,
        onCreated: (run) => chat.runs.push(run),
        ...options,
      });
      // Reading the messages while rendering is what selects the stream modes.
      chat.said = stream.messages.map((message) => message.content);
      chat.said.forEach((text) => chat.texts.add(text));
      return (chat.stream = stream);
    });
    chat.until = (condition) => until(condition, () => [chat.said, String(chat.stream.error)]);
    chat.shows = (...texts) => chat.until(() => JSON.stringify(chat.said) === JSON.stringify(texts));
    chat.about = (index) => chat.stream.getMessagesMetadata(chat.stream.messages.at(index));
    /** Waits until the run has ended and the history has it. */
    chat.submit = async (...args) => {
      const head = () => chat.stream.history.at(-1)?.checkpoint.checkpoint_id;
      await chat.stream.submit(...args);
      const { checkpoint } = await chat.stream.client.threads.getState(chat.runs.at(-1).thread_id);
      await chat.until(() => !chat.stream.isLoading && head() === checkpoint.checkpoint_id);
      assert.equal(chat.stream.error, undefined);
    };
    return chat;
  }

  describe(sdk, () => {
    it('streams a run, meets an approval and resumes it', async (test) => {
      const server = await serve(test, { script: doing(write('a.txt', 'one')) });
      const chat = await mount(test, server);
      await chat.submit(human('Write.'));
      const { action_requests, review_configs } = chat.stream.interrupt.value;
      assert.deepEqual(action_requests[0].args, { file_path: 'a.txt', content: 'one' });
      assert.ok(review_configs[0].allowedDecisions.includes('approve'));

      const reloaded = await mount(test, server, { threadId: chat.runs[0].thread_id });
      await reloaded.until(() => reloaded.stream.interrupt);
      assert.deepEqual(reloaded.stream.interrupt.value, chat.stream.interrupt.value);

      await chat.submit(null, { command: { resume: { decisions: [{ type: 'approve' }] } } });
      const types = chat.stream.messages.map((message) => message.type);
      assert.deepEqual([types, chat.said[3]], [['human', 'ai', 'tool', 'ai'], 'Done.']);
      assert.equal(chat.stream.interrupt, undefined);
      assert.equal(chat.stream.values.files['/workspace/a.txt'].content, 'one');
    });

    it('meets the changes to a folder, also after a reload, and approves them', async (test) => {
      const server = await serve(test, staged(write('b.txt', 'new\n')));
      const chat = await mount(test, server);
      await chat.submit(human('Write.'));
      const reloaded = await mount(test, server, { threadId: chat.runs[0].thread_id });
      await reloaded.until(() => reloaded.stream.interrupt);
      assert.match(reloaded.stream.interrupt.value.action_requests[0].description, /\n\+new\n/);

      await chat.submit(null, { command: { resume: { decisions: [{ type: 'approve' }] } } });
      assert.deepEqual([chat.stream.interrupt, chat.said.at(-1)], [undefined, 'Done.']);
      assert.equal(readFileSync(server.path('project/b.txt'), 'utf8'), 'new\n');
    });

    it('shows text as it comes, and drops that of a failed try', async (test) => {
      const model = await puppet(test);
      const chat = await mount(test, await serve(test, { agent: model.agent }));
      const done = chat.submit(human('Speak.'));
      const failing = await model.asked();
      failing.say('Wrong');
      await chat.shows('Speak.', 'Wrong');
      failing.breakOff();
      const reply = await model.asked();
      reply.say('One ');
      await chat.shows('Speak.', 'One ');
      reply.say('two.');
      reply.end();
      await done;
      assert.deepEqual(chat.said, ['Speak.', 'One two.']);
      assert.deepEqual([...chat.texts], ['Speak.', 'Wrong', 'One ', 'One two.']);
    });

    it('rejoins a run after a reload', async (test) => {
      const model = await puppet(test);
      const server = await serve(test, { agent: model.agent });
      const before = await mount(test, server, { reconnectOnMount: true });
      const done = before.submit(human('Speak.'));
      const reply = await model.asked();
      reply.say('One ');
      await before.shows('Speak.', 'One ');

      const chat = await mount(test, server, { reconnectOnMount: true, threadId: before.runs[0].thread_id });
      await chat.shows('Speak.', 'One ');
      reply.say('two.');
      reply.end();
      await done;
      await chat.until(() => !chat.stream.isLoading);
      assert.deepEqual(chat.said, ['Speak.', 'One two.']);
      assert.deepEqual([...chat.texts], ['Speak.', 'One ', 'One two.']);
    });

    // The oldest gives up on a connection that breaks.
    if (sdk !== 'langgraph-sdk-1.0') {
      it('goes on in the middle of a text when the connection breaks', async (test) => {
        const model = await puppet(test);
        const line = await relay(test, await serve(test, { agent: model.agent }));
        const chat = await mount(test, line);
        const done = chat.submit(human('Speak.'), { streamResumable: true });
        const reply = await model.asked();
        reply.say('One ');
        await chat.shows('Speak.', 'One ');
        line.cut();
        reply.say('two.');
        await chat.shows('Speak.', 'One two.');
        reply.end();
        await done;
        assert.deepEqual([...chat.texts], ['Speak.', 'One ', 'One two.']);
      });
    }

    it('cancels the run when it is stopped', async (test) => {
      const model = await puppet(test);
      const chat = await mount(test, await serve(test, { agent: model.agent }));
      const done = chat.stream.submit(human('Speak.'));
      (await model.asked()).say('One ');
      await chat.shows('Speak.', 'One ');
      await Promise.all([chat.stream.stop(), done]);
      const [{ thread_id, run_id }] = chat.runs;
      await until(async () => (await chat.stream.client.runs.get(thread_id, run_id)).status === 'interrupted');
    });

    it('regenerates, edits, and goes on from an earlier branch', async (test) => {
      const script = ['one', 'two', 'three'].map((word) => ({ when: word, replies: [{ text: `Heard ${word}.` }] }));
      const server = await serve(test, { script });
      const chat = await mount(test, server, { fetchStateHistory: { limit: 50 } });
      await chat.submit(human('one'));
      for (const answers of [2, 3]) {
        await chat.submit(undefined, { checkpoint: chat.about(1).firstSeenState.parent_checkpoint });
        assert.deepEqual([chat.said, chat.about(1).branchOptions.length], [['one', 'Heard one.'], answers]);
      }

      await chat.submit(human('two'), { checkpoint: chat.about(0).firstSeenState.parent_checkpoint });
      assert.deepEqual(chat.said, ['two', 'Heard two.']);
      const { branch, branchOptions } = chat.about(0);
      chat.stream.setBranch(branchOptions.find((option) => option !== branch));
      await chat.shows('one', 'Heard one.');
      // The hook then shows the branch that began last, so the server is asked.
      await chat.stream.submit(human('three'));
      assert.deepEqual(await server.said(chat.runs[0].thread_id), ['one', 'Heard one.', 'three', 'Heard three.']);
    });
  });
}
