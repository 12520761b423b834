// What one execution's events add to a thread's messages: text on its way, calls at work, and subagents.

/** @import {AgentEvent, Message, Outcome, Wait, WriteOutcome} from './types.js' */

const encoder = new TextEncoder();

/** A text that comes in pieces. One that repeats what is known takes its place. */
class Pieces {
  text = '';
  #bytes = 0;

  /** @param {{text: string, offset: number}} piece */
  add({ text, offset }) {
    if (offset < this.#bytes) this.text = new TextDecoder().decode(encoder.encode(this.text).subarray(0, offset));
    this.text += text;
    this.#bytes = offset + encoder.encode(text).length;
  }
}

/** One agent's side of the execution. */
class Voice {
  /** @type {Message[]} */
  replies = [];
  /** @type {{id: string, content: Pieces, reasoning: Pieces} | undefined} */
  draft;
  /** @type {Wait | undefined} Why the model is being asked again, and when. */
  retry;

  /**
   * The replies, with the one that is being written.
   * @returns {Message[]}
   */
  get messages() {
    if (!this.draft) return this.replies;
    const { id, content, reasoning } = this.draft;
    return [
      ...this.replies,
      { id, role: 'assistant', content: content.text, reasoning: reasoning.text, tool_calls: [] },
    ];
  }
}

export class Call {
  /** It rises with each change to the call or to anything below it. */
  version = 0;
  /** @type {Call | undefined} */
  parent;
  /** @type {Outcome} */
  outcome = { started: false };
  /** Whether it has been put to a person, who has not answered. */
  isWaiting = false;
  output = new Pieces();
  /** @type {Pick<Message, 'status' | 'content'> | undefined} */
  result;
  subagent = new Voice();

  touch() {
    this.version += 1;
    this.parent?.touch();
  }
}

export class Activity {
  main = new Voice();
  /** @type {Map<string, Call>} */
  calls = new Map();
  /** @type {Set<string>} */
  notes = new Set();
  /** @type {WriteOutcome | undefined} What came of the latest approval of changes. */
  writeOutcome;

  /** @param {AgentEvent} event */
  apply(event) {
    const parent = event.parent_tool_call_id ? this.#call(event.parent_tool_call_id) : undefined;
    const voice = parent?.subagent ?? this.main;
    switch (event.type) {
      case 'message_delta':
      case 'reasoning_delta': {
        const id = event.message_id;
        if (voice.draft?.id !== id) voice.draft = { id, content: new Pieces(), reasoning: new Pieces() };
        voice.draft[event.type === 'message_delta' ? 'content' : 'reasoning'].add(event);
        voice.retry = undefined;
        break;
      }
      case 'message_completed':
        voice.replies.push(event.message);
        [voice.draft, voice.retry] = [undefined, undefined];
        for (const { id } of event.message.tool_calls) this.#call(id).parent = parent;
        break;
      case 'model_retry':
        [voice.draft, voice.retry] = [undefined, event];
        break;
      case 'tool_call_started': {
        const call = this.#call(event.tool_call_id);
        call.outcome = { ...call.outcome, started: true, args: event.args };
        call.output = new Pieces();
        break;
      }
      case 'tool_output_delta':
        this.#call(event.tool_call_id).output.add(event);
        break;
      case 'tool_call_completed': {
        const call = this.#call(event.tool_call_id);
        call.result = event;
        call.outcome = { ...call.outcome, error: event.error };
        call.isWaiting = false;
        call.output = new Pieces();
        [call.subagent.draft, call.subagent.retry] = [undefined, undefined];
        break;
      }
      case 'execution_interrupted':
        // When a call is put to a person again, the earlier decision no longer holds.
        for (const { tool_call_id: id } of event.interrupts) {
          const call = this.#call(id);
          call.outcome = { started: false, args: call.outcome.args };
          call.isWaiting = true;
        }
        break;
      case 'execution_resumed':
        for (const [id, decision] of Object.entries(event.decisions)) {
          const call = this.#call(id);
          call.outcome = { ...call.outcome, decision, decided_by: event.decided_by, expired: event.expired };
          call.isWaiting = false;
        }
        break;
      case 'changes_written':
      case 'changes_not_written':
        this.writeOutcome = event;
        break;
      case 'warning':
        this.notes.add(event.message);
        break;
      case 'context_compacted':
        if (!parent) this.notes.add('The model now reads a summary in place of the earlier messages.');
        break;
    }
  }

  /**
   * A call that is about to change.
   * @param {string} id
   */
  #call(id) {
    const call = this.calls.get(id) ?? new Call();
    this.calls.set(id, call);
    call.touch();
    return call;
  }
}
