// The real binary, in a folder of its own.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { createInterface } from 'node:readline';

const ROOT = resolve(import.meta.dirname, '../../..');
const BINARY = process.env.HOLDFAST_BIN ?? join(ROOT, 'target/debug/holdfast');

/** @typedef {{script?: object[], agent?: object, env?: Record<string, string>, files?: Record<string, string>, flags?: string[]}} Setup */

export class Server {
  url = '';
  key = '';
  #folder = mkdtempSync(join(tmpdir(), 'holdfast-console-'));
  /** @type {import('node:child_process').ChildProcess | undefined} */
  #process;
  #setup;

  /** @param {Setup} setup */
  constructor(setup) {
    this.#setup = setup;
    const model = { provider: 'scripted', script: 'replies.json' };
    const files = {
      'agent.yaml': JSON.stringify({ name: 'helper', model, human_supervised: true, ...setup.agent }),
      'replies.json': JSON.stringify(setup.script ?? [{ replies: [{ text: 'Hello.' }] }]),
      ...setup.files,
    };
    for (const [name, content] of Object.entries(files)) {
      const path = join(this.#folder, 'agent', name);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, content);
    }
  }

  /**
   * After the first time, on the same port.
   * @param {Record<string, string>} [changes] To its environment.
   */
  async start(changes) {
    const listen = this.url ? new URL(this.url).host : '127.0.0.1:0';
    const flags = ['--listen', listen, '--data-dir', join(this.#folder, 'data'), ...(this.#setup.flags ?? [])];
    const env = { PATH: process.env.PATH, HOME: join(this.#folder, 'home'), ...this.#setup.env, ...changes };
    const child = spawn(BINARY, ['serve', ...flags], { cwd: join(this.#folder, 'agent'), env });
    this.#process = child;
    let log = '';
    this.url = await new Promise((resolve, reject) => {
      createInterface(child.stderr).on('line', (line) => {
        log += `${line}\n`;
        const url = /the console is at (\S+)/.exec(line)?.[1];
        if (url) resolve(url);
      });
      setTimeout(() => reject(new Error(`the server gave no address:\n${log}`)), 30_000).unref();
      child.on('error', reject).on('close', () => reject(new Error(`the server stopped:\n${log}`)));
    });
  }

  async kill() {
    if (this.#process?.kill('SIGKILL')) await once(this.#process, 'exit');
  }

  async remove() {
    await this.kill();
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 5 });
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body] Bytes, or JSON.
   * @returns {Promise<any>} JSON, or text.
   */
  async api(method, path, body) {
    const response = await fetch(`${this.url}api/v1/${path}`, {
      method,
      headers: { 'Content-Type': 'application/json', 'X-Api-Key': this.key, Connection: 'close' },
      body: body instanceof Uint8Array ? new Uint8Array(body) : JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${text}`);
    return response.headers.get('Content-Type') === 'application/json' ? JSON.parse(text) : text;
  }

  /**
   * Until it pauses or ends.
   * @param {unknown} input
   * @param {object} [more]
   */
  run(input, more) {
    return this.api('POST', 'executions?wait=30', { input, thread_id: 't', ...more });
  }

  /**
   * Answers a pause's interrupts in their order, and waits for the next pause or the end.
   * @param {{id: string, interrupts: {id: string}[]}} paused
   * @param {object[]} answers
   */
  resume({ id, interrupts }, ...answers) {
    const decisions = Object.fromEntries(interrupts.map((interrupt, at) => [interrupt.id, answers[at]]));
    return this.api('POST', `executions/${id}/resume?wait=30`, { decisions });
  }

  /** @param {string} name The path of a file that is, or may be, beside the agent's. */
  path(name) {
    return join(this.#folder, 'agent', name);
  }

  /** @returns {Promise<string[]>} What each of a thread's messages says. */
  async said(thread = 't') {
    const { items } = await this.api('GET', `threads/${thread}/messages`);
    return items.map((/** @type {{content: string}} */ message) => message.content);
  }
}

/**
 * @param {string} name
 * @param {object} args
 */
export const call = (name, args) => ({ name, args });

/** @param {string} command */
export const execute = (command) => call('execute', { command });

/**
 * @param {string} file_path
 * @param {string} content
 */
export const write = (file_path, content) => call('write_file', { file_path, content });

/**
 * A script of one step, which then says "Done."
 * @param {object[]} calls
 */
export const doing = (...calls) => [{ replies: [{ calls }, { text: 'Done.' }] }];

/**
 * An agent that reviews by effect, on a folder `project` that has `a.txt`. It makes the calls, and says "Done."
 * To a rejection with the reason "Too many", it says "As you wish."
 * @param {object[]} calls
 * @returns {Setup}
 */
export const staged = (...calls) => ({
  script: [{ when: 'Too many', replies: [{ text: 'As you wish.' }] }, ...doing(...calls)],
  agent: { review: 'effects', workspace: 'project' },
  files: { 'project/a.txt': 'one\ntwo\n', 'project/.gitignore': '*.log\n' },
});
