// One message, with its calls, their results, and the messages of the subagents that they began.

/** @import {Activity, Call} from '../data/activity.js' */
/** @import {Conversation} from '../data/conversation.js' */
/** @import {Message, Outcome, Todo, ToolCall} from '../data/types.js' */
/** @import {View} from '../ui/html.js' */
import { asImage } from '../data/files.js';
import { textOf } from '../data/words.js';
import { spell } from '../ui/format.js';
import { Memo, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Markdown } from '../ui/markdown.js';
import { Fold, Picture } from '../ui/parts.js';
import { fileLink } from '../ui/route.js';
import { Output, reveal } from '../ui/text.js';
import { DECIDED, describe, endingOf, iconOf } from './calls.js';
import { Invocation } from './proposal.js';
import { ModelWait } from './wait.js';

/** @typedef {{conversation: Conversation, execution?: string, activity?: Activity, waiting: Set<string>}} Setting */

/**
 * It is drawn again only when it or one of its calls has changed, which keeps a long thread smooth.
 * @param {Message} message
 * @param {Setting} setting
 * @param {string | number} key
 * @returns {View}
 */
export function drawMessage(message, setting, key) {
  const { conversation, activity, waiting } = setting;
  const states = message.tool_calls.flatMap(({ id }) => {
    const result = conversation.results.get(id);
    return [result, activity?.calls.get(id)?.version, result ? '' : [...waiting].join()];
  });
  const draw = () => (message.role === 'user' ? html`<${Said} content=${message.content} />` : reply(message, setting));
  return html`<${Memo} key=${key} on=${[message, ...states]} draw=${draw} />`;
}

/** @param {{content: Message['content'], remark?: string}} props */
export const Said = ({ content, remark }) =>
  html`<div class="said ${remark ? 'unread' : ''}">
    <span class="unsighted">You: </span>
    <p class="plain">${textOf(content)}</p>
    ${attachments(content)}${remark && html`<small>${remark}</small>`}
  </div>`;

/** @param {Message['content']} content */
function attachments(content) {
  if (typeof content === 'string') return null;
  return content.map((block) => {
    if (block.type !== 'image') return block.type === 'file' && html`<span class="tag">${block.media_type}</span>`;
    const blob = asImage(Uint8Array.from(atob(block.data), (byte) => byte.charCodeAt(0)));
    return html`<${Picture} key=${block.data} blob=${blob} label="An image in the message" />`;
  });
}

/**
 * @param {Message} message
 * @param {Setting} setting
 */
function reply({ content, reasoning, tool_calls: all }, setting) {
  // One that waits has a card in its place.
  const [text, calls] = [textOf(content), all.filter(({ id }) => !setting.waiting.has(id))];
  if (!text && !reasoning && calls.length === 0) return null;
  return html`<div class="reply ${text ? '' : 'silent'}">
    ${reasoning && html`<${Fold} class="reasoning" summary="Reasoning" draw=${() => html`<${Markdown} text=${reasoning} />`} />`}
    ${text && html`<span class="unsighted">Agent: </span><${Markdown} text=${text} />`}
    ${calls.length > 0 && html`<div class="calls">${calls.map((call) => drawCall(call, setting))}</div>`}
  </div>`;
}

/**
 * @param {ToolCall} call
 * @param {Setting} setting
 */
function drawCall({ id, name, args: proposed }, setting) {
  const { conversation, execution, activity, waiting } = setting;
  const live = activity?.calls.get(id);
  const stored = conversation.results.get(id);
  const result = stored ?? live?.result;
  // A result that came with a request's input has no outcome, since its call was made elsewhere.
  const outcome = stored?.outcome ?? live?.outcome ?? { started: Boolean(result) };
  const args = outcome.args ?? proposed;
  const { label, subject } = describe(name, args);
  const isRunning = !result && outcome.started;
  const ending = result && endingOf(name, result, outcome);

  let state = html`<span class="state">${icon('clock')}<span class="unsighted">Queued</span></span>`;
  if (ending) state = html`<span class="state ${ending.isFailure ? 'bad' : ''}">${ending.text}</span>`;
  else if (result) state = html`<span class="state good">${icon('check')}<span class="unsighted">Done</span></span>`;
  else if (isRunning)
    state = html`<span class="state"
      >${icon(waiting.size > 0 ? 'clock' : 'spinner')}<span class="unsighted">Running</span></span
    >`;

  const summary = html`${icon(iconOf(name))}<span class="label">${label}</span>
    <span class="title ${['task', 'ask_human'].includes(name) ? '' : 'code'}">${reveal(subject)}</span>
    ${outcome.decision === 'edit' && html`<span class="tag">edited</span>`}${state}`;
  const draw = () =>
    html`<div class="inside">
      ${name === 'task' ? delegation(args, live, setting) : input(name, args)}
      ${
        result
          ? !(name === 'task' && result.status === 'ok' && live?.subagent.replies.length) &&
            html`<${Output} text=${textOf(result.content)} />${attachments(result.content)}`
          : live?.output.text && html`<${Output} text=${live.output.text} isLive />`
      }
      ${outcome.args && spell(args) !== spell(proposed) && html`<${Fold} class="more" summary="What the agent had proposed" draw=${() => input(name, proposed)} />`}
      ${footnotes(name, args, outcome.started && result?.status === 'ok', outcome, conversation.id)}
    </div>`;
  const open = isRunning && (name === 'task' || Boolean(live?.output.text));
  return html`<${Fold}
    key=${id}
    class="call"
    summary=${summary}
    draw=${draw}
    open=${open}
    onOpen=${() => conversation.watch(execution)}
  />`;
}

/**
 * @param {string} name
 * @param {ToolCall['args']} args
 */
const input = (name, args) =>
  name === 'write_todos' && Array.isArray(args.todos) && args.todos.every((todo) => typeof todo?.content === 'string')
    ? html`<${Todos} todos=${args.todos} />`
    : html`<${Invocation} name=${name} args=${args} />`;

/**
 * @param {ToolCall['args']} args
 * @param {Call | undefined} live
 * @param {Setting} setting
 */
const delegation = (args, live, setting) =>
  html`<div class="subagent">
    <p class="plain brief">${spell(args.description)}</p>
    ${live?.subagent.messages.map((message) => drawMessage(message, setting, message.id))}
    ${live?.subagent.retry && html`<${ModelWait} wait=${live.subagent.retry} />`}
  </div>`;

/**
 * @param {string} name
 * @param {ToolCall['args']} args
 * @param {boolean} isDone
 * @param {Outcome} outcome
 * @param {string} thread
 */
function footnotes(
  name,
  { file_path: path },
  isDone,
  { decision, decided_by: user, expired, approval_id: standing },
  thread,
) {
  const file =
    isDone && name !== 'delete' && typeof path === 'string' && (path.startsWith('/') ? path : `/workspace/${path}`);
  if (!file && !decision && !standing) return null;
  return html`<p class="footnotes">
    ${decision && html`<span>${expired ? 'Nobody answered in time' : DECIDED[decision]}${user && ` by ${user}`}</span>`}
    ${standing && !decision && html`<span>${DECIDED.approve_always}</span>`}
    ${file && html`<a href=${fileLink(thread, file)}>Open the file</a>`}
  </p>`;
}

/** @param {{todos: Todo[]}} props */
export const Todos = ({ todos }) =>
  html`<ul class="todos">
    ${todos.map(({ content, status }) => {
      const [symbol, word] =
        status === 'completed'
          ? ['check', 'Done']
          : status === 'in_progress'
            ? ['half', 'Under way']
            : ['circle', 'To do'];
      return html`<li class=${symbol}>
        ${icon(/** @type {'check' | 'half' | 'circle'} */ (symbol))}<span
          ><span class="unsighted">${word}: </span>${content}</span
        >
      </li>`;
    })}
  </ul>`;
