// Keeps live text whole across reconnections.
//
// A new connection is sent the text so far again, so the part that was already given out is cut off. It is sent no
// text of a message that was completed meanwhile, so the rest of that is taken from the message.

import type { EventOf, ExecutionEvent, Message } from './types.js';

type Delta = EventOf<'message_delta' | 'reasoning_delta' | 'tool_output_delta'>;

const encoder = new TextEncoder();
const decoder = new TextDecoder('utf-8', { ignoreBOM: true });

export class DeltaTracker {
  /** How much of each open text has been given out, in UTF-8 bytes, as `offset` counts. */
  readonly #givenBytes = new Map<string, number>();
  /** What has been given out of each open message, by the message's id. */
  readonly #givenTexts = new Map<string, string>();

  /** Returns the events to give out for one that has arrived. */
  accept(event: ExecutionEvent): ExecutionEvent[] {
    switch (event.type) {
      case 'message_delta': {
        const unseen = this.#unseenPart(messageKey(event.message_id), event);
        const given = this.#givenTexts.get(event.message_id) ?? '';
        this.#givenTexts.set(event.message_id, given + (unseen[0]?.text ?? ''));
        return unseen;
      }
      case 'reasoning_delta':
        return this.#unseenPart(reasoningKey(event.message_id), event);
      case 'tool_output_delta':
        return this.#unseenPart(outputKey(event), event);
      case 'message_completed':
        return [...this.#completeMessage(event), event];
      case 'tool_call_started':
      case 'tool_call_completed':
        this.#givenBytes.delete(outputKey(event));
        return [event];
      default:
        return [event];
    }
  }

  #unseenPart(key: string, delta: Delta): Delta[] {
    const given = this.#givenBytes.get(key) ?? 0;
    const bytes = encoder.encode(delta.text);
    const end = delta.offset + bytes.length;
    if (end <= given) return [];
    this.#givenBytes.set(key, end);
    if (delta.offset >= given) return [delta];
    return [{ ...delta, text: decoder.decode(bytes.subarray(given - delta.offset)), offset: given }];
  }

  #completeMessage(completed: EventOf<'message_completed'>): Delta[] {
    const { message, execution_id, subagent_name = null, parent_tool_call_id = null } = completed;
    const given = this.#givenTexts.get(message.id) ?? '';
    const offset = this.#givenBytes.get(messageKey(message.id)) ?? 0;
    this.#givenTexts.delete(message.id);
    this.#givenBytes.delete(messageKey(message.id));
    this.#givenBytes.delete(reasoningKey(message.id));
    const text = textOf(message);
    // A hook may have rewritten the message, so it need not begin with what was streamed.
    if (text === given || !text.startsWith(given)) return [];
    const origin = { execution_id, subagent_name, parent_tool_call_id };
    return [{ ...origin, type: 'message_delta', message_id: message.id, text: text.slice(given.length), offset }];
  }
}

function messageKey(id: string): string {
  return `message ${id}`;
}

function reasoningKey(id: string): string {
  return `reasoning ${id}`;
}

function outputKey(event: { tool_call_id: string; parent_tool_call_id?: string | null }): string {
  return `output ${event.parent_tool_call_id ?? ''} ${event.tool_call_id}`;
}

function textOf({ content }: Message): string {
  return typeof content === 'string'
    ? content
    : content.map((part) => (part.type === 'text' ? part.text : '')).join('');
}
