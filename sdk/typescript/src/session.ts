// An open agent: the server that it is defined on, a client of that server, and the worker that runs its functions.

import { Client } from './client/client.js';
import { AgentClosedError, type HoldfastError } from './client/errors.js';
import type { CompiledAgent } from './definition/compile.js';
import { withUploadedSkills } from './definition/skills.js';
import { PrivateServer } from './private-server.js';
import type { Settings } from './settings.js';
import { Worker } from './worker/worker.js';

/**
 * The sessions whose workers are taking calls. A program that ended with a claim open could be handed a call in its last
 * moment, and that call would be lost. So these are stopped when the program has nothing left to do.
 */
const workingSessions = new Set<Session>();

function stopIdleWorkers(): void {
  for (const session of workingSessions) void session.stopWorker();
}

interface ServerAccess {
  url: string;
  apiKey: string | undefined;
  client: Client;
  /** The version that was registered. An agent on a private server has none. */
  version?: number | undefined;
  privateServer?: PrivateServer;
}

export class Session {
  readonly client: Client;
  readonly agentName: string;
  readonly agentVersion: number | undefined;
  readonly settings: Settings;
  readonly #agent: CompiledAgent;
  readonly #server: ServerAccess;
  readonly #listeners = new Set<(error: HoldfastError) => void>();
  #worker: Worker | undefined;
  #workerStopped: Promise<unknown> = Promise.resolve();
  #end: { reason: HoldfastError; closed: Promise<void> } | undefined;

  static async open(name: string, agent: CompiledAgent, settings: Settings, signal: AbortSignal): Promise<Session> {
    const server =
      settings.url === undefined
        ? await startPrivateServer(name, agent, settings, signal)
        : await register(name, agent, { ...settings, url: settings.url }, signal);
    return new Session(name, agent, settings, server);
  }

  private constructor(name: string, agent: CompiledAgent, settings: Settings, server: ServerAccess) {
    this.client = server.client;
    this.agentName = name;
    this.agentVersion = server.version;
    this.settings = settings;
    this.#agent = agent;
    this.#server = server;
    void server.privateServer?.ended().then((error) => this.#fail(error, 0));
  }

  /** Once the session has ended, this is fulfilled when all of it has been cleared away. */
  get closed(): Promise<void> | undefined {
    return this.#end?.closed;
  }

  /** Calls the listener when the session fails or is closed. Returns a function that removes the listener. */
  onEnd(listener: (error: HoldfastError) => void): () => void {
    if (this.#end) listener(this.#end.reason);
    else this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  startWorker(): void {
    const { functions } = this.#agent;
    if (this.#worker || this.#end || functions.size === 0) return;
    const { url, apiKey } = this.#server;
    const { maxConcurrency, logger, shutdownTimeoutMs } = this.settings;
    const onFailure = (error: HoldfastError) => this.#fail(error, shutdownTimeoutMs);
    this.#worker = new Worker({ url, apiKey, agent: this.agentName, functions, maxConcurrency, logger, onFailure });
    if (workingSessions.size === 0) process.on('beforeExit', stopIdleWorkers);
    workingSessions.add(this);
  }

  async stopWorker(timeoutMs = this.settings.shutdownTimeoutMs): Promise<void> {
    workingSessions.delete(this);
    if (workingSessions.size === 0) process.off('beforeExit', stopIdleWorkers);
    this.#workerStopped = Promise.all([this.#workerStopped, this.#worker?.stop(timeoutMs)]);
    this.#worker = undefined;
    await this.#workerStopped;
  }

  close(): Promise<void> {
    return this.#close(new AgentClosedError(`the agent ${this.agentName} was closed`), this.settings.shutdownTimeoutMs);
  }

  #fail(error: HoldfastError, timeoutMs: number): void {
    if (this.#end) return;
    if (this.#listeners.size === 0) this.settings.logger.error(`holdfast: the agent ${this.agentName} stopped:`, error);
    void this.#close(error, timeoutMs);
  }

  #close(reason: HoldfastError, timeoutMs: number): Promise<void> {
    if (!this.#end) {
      const closed = this.stopWorker(timeoutMs).then(() => this.#server.privateServer?.stop(timeoutMs));
      this.#end = { reason, closed };
      for (const listener of this.#listeners) listener(reason);
    }
    return this.#end.closed;
  }
}

async function startPrivateServer(
  name: string,
  { definition }: CompiledAgent,
  { dataDir, database, logger, retryFor }: Settings,
  signal: AbortSignal,
): Promise<ServerAccess> {
  const privateServer = new PrivateServer({ name, definition, dataDir, database, logger });
  const url = await privateServer.ready(signal);
  const apiKey = privateServer.key;
  return { url, apiKey, client: new Client({ url, apiKey, retryFor }), privateServer };
}

async function register(
  name: string,
  { definition }: CompiledAgent,
  { url, apiKey, retryFor }: Settings & { url: string },
  signal: AbortSignal,
): Promise<ServerAccess> {
  const client = new Client({ url, apiKey, retryFor });
  const { version } = await client.putAgent(name, withUploadedSkills(definition), { signal });
  return { url, apiKey, client, version: version ?? undefined };
}
