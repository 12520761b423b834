// Names for the types that are generated from the OpenAPI document.

import type { components, operations } from './openapi.js';

/** Every schema of the OpenAPI document, by its name, as in `Schemas['Schedule']`. */
export type Schemas = components['schemas'];

export type Decision = Schemas['Decision'];
export type Execution = Schemas['Execution'];
export type FileInfo = Schemas['FileInfo'];
export type Interrupt = Schemas['Interrupt'];
export type Message = Schemas['Message'];
export type StartRequest = Schemas['StartRequest'];
export type Thread = Schemas['Thread'];

/** An event of an execution. `type` tells the variants apart, and a newer server may send further ones. */
export type ExecutionEvent = Schemas['Event'] & {
  /** A stored event's position, which a later stream takes as `after`. Deltas have none. */
  id?: number;
};

/** The event of one type, as in `EventOf<'message_delta'>`. */
export type EventOf<Type extends ExecutionEvent['type']> = Extract<ExecutionEvent, { type: Type }>;

/** A decision of the API, or a short form of one: `true` approves, and `false` rejects. */
export type DecisionInput = Decision | 'approve' | 'reject' | boolean;

/** A decision for each pending interrupt, by the interrupt's id. */
export type Decisions = Readonly<Record<string, DecisionInput>>;

/** One page of a list. `next` is the `cursor` of the page after it. */
export interface Page<Item> {
  items: Item[];
  next?: string | null;
}

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface Idempotent {
  /** The same key gives the same answer. The default is a new key, which makes the package's own retries safe. */
  idempotencyKey?: string | undefined;
}

export interface Conditional {
  /** The change goes ahead only if this is the present `etag`. */
  ifMatch?: string | undefined;
  /** With `*`, the change goes ahead only if nothing is there yet. */
  ifNoneMatch?: string | undefined;
}

export interface Tagged {
  /** What `ifMatch` takes. */
  etag: string;
}

type OperationId = keyof operations;
type JsonOf<Message> = Message extends { content: { 'application/json': infer Json } } ? Json : never;
type ResponsesOf<Id extends OperationId> = operations[Id]['responses'];
type QueryOf<Id extends OperationId> = NonNullable<operations[Id]['parameters']['query']>;

/** An operation's query parameters, and a signal. */
export type Options<Id extends OperationId> = Abortable &
  ([QueryOf<Id>] extends [never]
    ? unknown
    : { [Name in keyof QueryOf<Id>]: QueryOf<Id>[Name] | (undefined extends QueryOf<Id>[Name] ? undefined : never) });

/** An operation's JSON body. */
export type Body<Id extends OperationId> = JsonOf<NonNullable<operations[Id]['requestBody']>>;

/** An operation's JSON answer. */
export type Answer<Id extends OperationId> = JsonOf<ResponsesOf<Id>[keyof ResponsesOf<Id> & (200 | 201)]>;
