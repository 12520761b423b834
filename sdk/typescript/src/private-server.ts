// A server that belongs to this program alone.
//
// The server stops as soon as its stdin closes, so it cannot outlive the program, however that ends. Once it is ready,
// nothing here keeps the program alive.

import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import { resolve as resolvePath } from 'node:path';
import { createInterface } from 'node:readline';
import { binary, cannotRunBinary, flag } from './binary.js';
import { DefinitionError, ServerStartError, ServerUnavailableError } from './client/errors.js';
import { finishesWithin, unlessAborted } from './client/timers.js';
import type { Logger } from './logger.js';

const KEY_BYTES = 24;
/** How much of the end of the server's log an error quotes. */
const QUOTED_LOG_LINES = 20;
/** How long the log of a server that has ended is waited for. A program that the server started may hold the pipe open. */
const LOG_TIMEOUT_MS = 200;

/** The agents that have a server, each with the place of its data. Two of a kind would take each other's calls. */
const servedAgents = new Set<string>();

export interface PrivateServerOptions {
  name: string;
  definition: Record<string, unknown>;
  dataDir: string | undefined;
  database: string | undefined;
  logger: Logger;
}

export class PrivateServer {
  readonly key = randomBytes(KEY_BYTES).toString('hex');
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #identity: string;
  readonly #logger: Logger;
  readonly #log: string[] = [];
  /** Gives the exit code or the signal, once the log has been read. */
  readonly #exited: Promise<string>;
  #isReady = false;

  constructor({ name, definition, dataDir, database, logger }: PrivateServerOptions) {
    this.#identity = JSON.stringify([name, database ?? resolvePath(dataDir ?? '.')]);
    if (servedAgents.has(this.#identity)) {
      const remedy = 'share that one, close it first, or give this one another name or dataDir';
      throw new DefinitionError(`an agent named ${name} is already open in this program; ${remedy}`);
    }
    // In a session of its own, Ctrl-C reaches only the program, which may still want its agent as it shuts down.
    const child = spawn(binary(), ['serve', '--private', ...flag('data-dir', dataDir)], { detached: true });
    servedAgents.add(this.#identity);
    this.#child = child;
    this.#logger = logger;
    const logEnded = new Promise((resolve) => child.stderr.on('close', resolve));
    this.#exited = new Promise((resolve) => {
      child.on('exit', (code, signal) => {
        void finishesWithin(LOG_TIMEOUT_MS, logEnded).then(() => resolve(signal ?? `exit code ${code}`));
      });
    });
    createInterface(child.stderr).on('line', (line) => this.#noteLogLine(line));
    // A server that ends early breaks this pipe, and its exit tells why.
    child.stdin.on('error', () => {});
    // Every account can read a command line, so whatever may hold a secret goes this way.
    child.stdin.write(`${JSON.stringify({ key: this.key, agent: definition, database })}\n`);
  }

  /** Waits until the server listens, and returns its address. */
  async ready(signal: AbortSignal): Promise<string> {
    const child = this.#child;
    const firstLine = new Promise<string>((resolve, reject) => {
      createInterface(child.stdout).once('line', resolve);
      child.on('error', (error) => reject(cannotRunBinary(error)));
      void this.#exited.then((how) => reject(new ServerStartError(this.#describeEnd('did not start', how))));
    });
    try {
      const url = parseAddress(await unlessAborted(firstLine, signal));
      this.#isReady = true;
      for (const line of this.#log) this.#logger.warn(line);
      for (const pipe of [child.stdin, child.stdout, child.stderr]) (pipe as Socket).unref();
      child.unref();
      return url;
    } catch (error) {
      await this.#kill();
      throw error;
    }
  }

  /** Gives the error for those who still need the server when it ends. */
  async ended(): Promise<ServerUnavailableError> {
    return new ServerUnavailableError(this.#describeEnd('has ended', await this.#exited));
  }

  /** Lets the server finish the steps that are under way, and kills it if that takes longer than `timeoutMs`. */
  async stop(timeoutMs: number): Promise<void> {
    this.#child.kill('SIGTERM');
    await finishesWithin(timeoutMs, this.#exited);
    await this.#kill();
  }

  async #kill(): Promise<void> {
    const child = this.#child;
    if (child.pid !== undefined) {
      child.ref();
      child.kill('SIGKILL');
      await this.#exited;
    }
    for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
    servedAgents.delete(this.#identity);
  }

  /** Until the server is ready, its log is held back, since it goes into the error if the start fails. */
  #noteLogLine(line: string): void {
    if (this.#log.push(line) > QUOTED_LOG_LINES) this.#log.shift();
    if (this.#isReady) this.#logger.warn(line);
  }

  #describeEnd(what: string, how: string): string {
    return [`the private server ${what} (${how})`, this.#log.join('\n')].filter(Boolean).join(': ');
  }
}

function parseAddress(line: string): string {
  try {
    return new URL((JSON.parse(line) as { url: string }).url).origin;
  } catch (cause) {
    throw new ServerStartError(`${binary()} is not Holdfast's binary; it printed ${JSON.stringify(line)}`, { cause });
  }
}
