// A program on the types that openapi-typescript generates. It starts an execution, and edits and approves its calls.

import createClient from 'openapi-fetch';
import type { components, paths } from './build/api.js';

type Schemas = components['schemas'];

/** This compiles only if an event's `type` narrows it to its own fields. */
export function outputOf(event: Schemas['Event']): string | undefined {
  return event.type === 'execution_completed' ? event.output : undefined;
}

export async function startAndApprove(baseUrl: string): Promise<Schemas['Execution']> {
  const client = createClient<paths>({ baseUrl });
  const query = { wait: 60 };
  const started = await client.POST('/api/v1/executions', {
    params: { query },
    body: { input: [{ role: 'user', content: [{ type: 'text', text: 'Write.' }] }], metadata: { ticket: 7 } },
  });
  if (typeof started.data !== 'object' || !('interrupts' in started.data)) throw new Error(started.error?.detail);

  const [first, second] = started.data.interrupts;
  const decisions: Record<string, Schemas['Decision']> = {
    [first.id]: { type: 'approve' },
    [second.id]: { type: 'edit', args: { ...second.args, content: 'new' } },
  };
  const path = { id: started.data.id };
  await client.POST('/api/v1/executions/{id}/resume', { params: { path }, body: { decisions } });
  const { data, error } = await client.GET('/api/v1/executions/{id}', { params: { path, query } });
  if (!data) throw new Error(error.detail);
  return data;
}
