// The client of the whole HTTP API. Its methods for executions and for threads are in its base classes.

import { api } from './paths.js';
import { ThreadClient } from './thread-client.js';
import { Transport, tagOf, withIdempotencyKey, type ClientOptions } from './transport.js';
import type { Abortable, Answer, Body, Conditional, Idempotent, Options, Page, Tagged } from './types.js';
import type { User } from './user.js';

/**
 * Has a method for each operation of the API, under its name in the OpenAPI document. It also works in a browser.
 *
 * ```ts
 * const client = new Client({ url: 'http://localhost:8080', apiKey });
 * const execution = await client.startExecution({ input: 'Hello.' }, { wait: 60 });
 * ```
 */
export class Client extends ThreadClient {
  constructor(options: ClientOptions);
  /** @internal */
  constructor(transport: Transport);
  constructor(source: ClientOptions | Transport) {
    super(source instanceof Transport ? source : new Transport(source));
  }

  /** Returns a client that acts for this user. The key needs the role `service`. */
  asUser(user: string | User | null): Client {
    return new Client(this.transport.asUser(user));
  }

  /** Gives the items of all pages, as in `client.paginate((page) => client.listThreads(page))`. */
  async *paginate<Item>(list: (page: { cursor?: string }) => Promise<Page<Item>>): AsyncGenerator<Item, void> {
    let page = await list({});
    yield* page.items;
    while (page.next) {
      page = await list({ cursor: page.next });
      yield* page.items;
    }
  }

  async listAgents(options?: Options<'list_agents'>): Promise<Answer<'list_agents'>> {
    return this.transport.json({ method: 'GET', path: api`/agents`, options });
  }

  async getAgent(name: string, options?: Abortable): Promise<Answer<'get_agent'> & Tagged> {
    return this.transport.taggedJson({ method: 'GET', path: api`/agents/${name}`, options });
  }

  /** Makes an agent, or its next version, from keys of `agent.yaml`. The same keys again make no new version. */
  async putAgent(
    name: string,
    definition: Body<'put_agent'>,
    options?: Abortable & Conditional,
  ): Promise<Answer<'put_agent'> & Tagged> {
    return this.transport.taggedJson({ method: 'PUT', path: api`/agents/${name}`, json: definition, options });
  }

  async deleteAgent(name: string, options?: Abortable & Conditional): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: api`/agents/${name}`, options });
  }

  /** Lists an agent's versions, newest first. */
  async listAgentVersions(
    name: string,
    options?: Options<'list_agent_versions'>,
  ): Promise<Answer<'list_agent_versions'>> {
    return this.transport.json({ method: 'GET', path: api`/agents/${name}/versions`, options });
  }

  async listTools(agent: string, options?: Options<'list_tools'>): Promise<Answer<'list_tools'>> {
    return this.transport.json({ method: 'GET', path: api`/agents/${agent}/tools`, options });
  }

  async listSkills(agent: string, options?: Options<'list_skills'>): Promise<Answer<'list_skills'>> {
    return this.transport.json({ method: 'GET', path: api`/agents/${agent}/skills`, options });
  }

  /** Takes calls of worker tools, for a worker of your own. `Agent` does all of that for its functions. */
  async claimToolCalls(
    claim: Body<'claim_tool_calls'>,
    options: Options<'claim_tool_calls'> & Idempotent = {},
  ): Promise<Answer<'claim_tool_calls'>> {
    const path = api`/tool-calls/claim`;
    const keyed = withIdempotencyKey(options);
    return this.transport.json({ method: 'POST', path, json: claim, options: keyed, isRepeatable: true });
  }

  /** Renews a call's lease, and tells whether the call has ended. */
  async renewToolCall(id: string, options?: Abortable): Promise<Answer<'renew_tool_call'>> {
    return this.transport.json({ method: 'POST', path: api`/tool-calls/${id}/heartbeat`, options, isRepeatable: true });
  }

  async answerToolCall(id: string, result: Body<'answer_tool_call'>, options?: Abortable): Promise<void> {
    const path = api`/tool-calls/${id}/result`;
    return this.transport.noContent({ method: 'POST', path, json: result, options, isRepeatable: true });
  }

  /** Says that the call was never begun, so that it is given out again. */
  async releaseToolCall(id: string, claim: { attempt: number }, options?: Abortable): Promise<void> {
    const path = api`/tool-calls/${id}/release`;
    return this.transport.noContent({ method: 'POST', path, json: claim, options, isRepeatable: true });
  }

  async createSchedule(fields: Body<'create_schedule'>, options?: Abortable): Promise<Answer<'create_schedule'>> {
    return this.transport.json({ method: 'POST', path: api`/schedules`, json: fields, options });
  }

  async listSchedules(options?: Options<'list_schedules'>): Promise<Answer<'list_schedules'>> {
    return this.transport.json({ method: 'GET', path: api`/schedules`, options });
  }

  async getSchedule(id: string, options?: Abortable): Promise<Answer<'get_schedule'>> {
    return this.transport.json({ method: 'GET', path: api`/schedules/${id}`, options });
  }

  async patchSchedule(
    id: string,
    patch: Body<'patch_schedule'>,
    options?: Abortable,
  ): Promise<Answer<'patch_schedule'>> {
    return this.transport.json({ method: 'PATCH', path: api`/schedules/${id}`, json: patch, options });
  }

  async deleteSchedule(id: string, options?: Abortable): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: api`/schedules/${id}`, options });
  }

  /** Disables all of a user's schedules. It is for admins. */
  async disableSchedules(owner: Body<'disable_schedules'>, options?: Abortable): Promise<Answer<'disable_schedules'>> {
    return this.transport.json({ method: 'POST', path: api`/schedules/disable`, json: owner, options });
  }

  async getStoreItem(item: Options<'get_store_item'>): Promise<Answer<'get_store_item'> & Tagged> {
    return this.transport.taggedJson({ method: 'GET', path: api`/store/items`, options: item });
  }

  /** Replaces the item whole. */
  async putStoreItem(item: Body<'put_store_item'>, options?: Abortable & Conditional): Promise<Tagged> {
    return this.transport.send({ method: 'PUT', path: api`/store/items`, json: item, options }, tagOf);
  }

  async deleteStoreItem(item: Options<'delete_store_item'> & Conditional): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: api`/store/items`, options: item });
  }

  async searchStore(search: Body<'search_store'>, options?: Options<'search_store'>): Promise<Answer<'search_store'>> {
    return this.transport.json({ method: 'POST', path: api`/store/search`, json: search, options, isRepeatable: true });
  }

  async listNamespaces(options?: Options<'list_namespaces'>): Promise<Answer<'list_namespaces'>> {
    return this.transport.json({ method: 'GET', path: api`/store/namespaces`, options });
  }

  /** Works as `listNamespaces` does, for a prefix that is too long for a URL. */
  async searchNamespaces(
    search: Body<'search_namespaces'>,
    options?: Options<'search_namespaces'>,
  ): Promise<Answer<'search_namespaces'>> {
    const path = api`/store/namespaces`;
    return this.transport.json({ method: 'POST', path, json: search, options, isRepeatable: true });
  }

  /** Lists the webhooks' destinations. All the methods for webhooks are for admins. */
  async listWebhooks(options?: Options<'list_webhooks'>): Promise<Answer<'list_webhooks'>> {
    return this.transport.json({ method: 'GET', path: api`/webhooks`, options });
  }

  async listDeliveries(options?: Options<'list_deliveries'>): Promise<Answer<'list_deliveries'>> {
    return this.transport.json({ method: 'GET', path: api`/webhooks/deliveries`, options });
  }

  /** Sends one delivery again. */
  async redeliver(id: string, options?: Abortable): Promise<Answer<'redeliver'>> {
    return this.transport.json({ method: 'POST', path: api`/webhooks/deliveries/${id}/redeliver`, options });
  }

  /** Sends all of a destination's failed deliveries again. */
  async redeliverFailed(destination: string, options?: Abortable): Promise<Answer<'redeliver_failed'>> {
    return this.transport.json({ method: 'POST', path: api`/webhooks/${destination}/redeliver`, options });
  }

  /** Lists the names of the caller's secrets. A value can never be read. */
  async listSecrets(options?: Options<'list_secrets'>): Promise<Answer<'list_secrets'>> {
    return this.transport.json({ method: 'GET', path: api`/secrets`, options });
  }

  async putSecret(name: string, secret: Body<'put_secret'>, options?: Abortable): Promise<void> {
    return this.transport.noContent({ method: 'PUT', path: api`/secrets/${name}`, json: secret, options });
  }

  async deleteSecret(name: string, options?: Abortable): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: api`/secrets/${name}`, options });
  }

  /** Lists the caller's sign-ins to MCP servers. */
  async listSignIns(options?: Options<'list_sign_ins'>): Promise<Answer<'list_sign_ins'>> {
    return this.transport.json({ method: 'GET', path: api`/sign-ins`, options });
  }

  async deleteSignIn(id: string, options?: Abortable): Promise<void> {
    return this.transport.noContent({ method: 'DELETE', path: api`/sign-ins/${id}`, options });
  }

  /** Passes on the query with which a browser came back from a sign-in, and gives the text to show. */
  async finishSignIn(options: Options<'finish_sign_in'>): Promise<string> {
    const path = api`/sign-ins/callback`;
    return this.transport.send({ method: 'GET', path, options, isRepeatable: false }, (response) => response.text());
  }

  /** Tells whom the key or the token stands for. */
  async getMe(options?: Abortable): Promise<Answer<'get_me'>> {
    return this.transport.json({ method: 'GET', path: api`/me`, options });
  }

  /** Fails at once if the server is not alive. */
  async checkHealth(options?: Abortable): Promise<Answer<'check_health'>> {
    return this.transport.json({ method: 'GET', path: '/healthz', options, isProbe: true });
  }

  /** Fails at once if the server cannot take work. */
  async checkReadiness(options?: Abortable): Promise<Answer<'check_readiness'>> {
    return this.transport.json({ method: 'GET', path: '/readyz', options, isProbe: true });
  }

  /** Gives the metrics, as OpenMetrics text. */
  async getMetrics(options?: Abortable): Promise<string> {
    return this.transport.send({ method: 'GET', path: '/metrics', options }, (response) => response.text());
  }
}
