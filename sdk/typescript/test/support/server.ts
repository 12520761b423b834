// The real binary as a shared server, with keys and one served agent, `base`.

import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { TestContext } from 'node:test';
import { Client } from 'holdfast';
import { BINARY, folder, scripted, type Script } from './fixtures.js';

export const KEYS = {
  service: 'service-key-0123456789',
  admin: 'admin-key-0123456789',
  ann: 'ann-key-0123456789',
};

export class Server {
  url = '';
  readonly #folder: string;
  readonly #env: NodeJS.ProcessEnv;
  #process: ChildProcess | undefined;

  static async start(t: TestContext, script: Script, env: NodeJS.ProcessEnv = {}): Promise<Server> {
    const server = new Server(script, env);
    t.after(() => server.kill());
    await server.listen();
    return server;
  }

  private constructor(script: Script, env: NodeJS.ProcessEnv) {
    this.#folder = folder({ 'agent.yaml': JSON.stringify({ name: 'base', model: scripted(script) }) });
    const keys = `app:${KEYS.service}:service,root:${KEYS.admin}:admin,ann:${KEYS.ann}`;
    this.#env = { PATH: process.env.PATH, HOME: folder(), HOLDFAST_API_KEYS: keys, ...env };
  }

  /** The options by which an agent registers here. */
  get options() {
    return { url: this.url, apiKey: KEYS.service, use: 'base' };
  }

  client(apiKey = KEYS.ann): Client {
    return new Client({ url: this.url, apiKey });
  }

  /** After the first time, it listens on the same port. `changes` are laid over its variables. */
  async listen(changes: NodeJS.ProcessEnv = {}): Promise<void> {
    const address = this.url ? new URL(this.url).host : '127.0.0.1:0';
    const child = spawn(BINARY, ['serve', '--listen', address], {
      cwd: this.#folder,
      env: { ...this.#env, ...changes },
    });
    this.#process = child;
    let log = '';
    this.url = await new Promise((resolve, reject) => {
      createInterface(child.stderr).on('line', (line) => {
        log += `${line}\n`;
        const url = /the console is at (http:\/\/[^/]+)/.exec(line)?.[1];
        if (url) resolve(url);
      });
      child.on('error', reject).on('close', () => reject(new Error(`the server stopped:\n${log}`)));
    });
  }

  async kill(): Promise<void> {
    if (this.#process?.kill('SIGKILL')) await once(this.#process, 'exit');
  }
}
