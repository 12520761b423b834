// The scrolling part of a conversation. It starts with the latest messages and adds earlier ones as they are reached.
// It stays at the end while that grows, unless the reader has left it.

/** @import {Conversation} from '../data/conversation.js' */
/** @import {Message} from '../data/types.js' */
import { post } from '../data/api.js';
import { pauses } from '../data/pauses.js';
import { Component, createRef, html } from '../ui/html.js';
import { icon } from '../ui/icons.js';
import { Action, Empty, Problem } from '../ui/parts.js';
import { WriteNotice } from './changed-files.js';
import { Decisions } from './decisions.js';
import { Said, drawMessage } from './message.js';
import { ModelWait } from './wait.js';

const BATCH = 40;
const NEAR_THE_TOP_PX = 600;
const AT_THE_END_PX = 24;

/** @extends {Component<{conversation: Conversation}>} */
export class Transcript extends Component {
  /** @type {import('preact').RefObject<HTMLElement>} */
  #scroller = createRef();
  #observer = new ResizeObserver(() => this.#onResize());
  #isFollowing = true;
  #top = 0;
  /** The index of the first message that is drawn. */
  #first = Infinity;

  componentDidMount() {
    const scroller = this.#scroller.current;
    for (const element of scroller ? [scroller, ...scroller.children] : []) this.#observer.observe(element);
  }

  componentWillUnmount() {
    this.#observer.disconnect();
  }

  /** Goes to the end, and stays there. */
  follow = () => {
    this.#setFollowing(true);
    this.#toEnd();
  };

  /** Once a tall card has gone, all may be in view, and then there is no end to go back to. */
  #onResize() {
    const scroller = this.#scroller.current;
    if (this.#isFollowing || (scroller && scroller.scrollHeight <= scroller.clientHeight)) this.follow();
  }

  #toEnd() {
    const scroller = this.#scroller.current;
    if (!scroller) return;
    scroller.scrollTop = scroller.scrollHeight;
    this.#top = scroller.scrollTop;
  }

  /** @param {boolean} isFollowing */
  #setFollowing(isFollowing) {
    if (this.#isFollowing !== isFollowing) this.forceUpdate();
    this.#isFollowing = isFollowing;
  }

  /** @param {{currentTarget: HTMLElement}} event */
  #onScroll = ({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
    if (scrollHeight - scrollTop - clientHeight < AT_THE_END_PX && scrollTop >= this.#top) this.#setFollowing(true);
    else if (scrollTop < this.#top && scrollHeight - scrollTop - clientHeight > 1) this.#setFollowing(false);
    this.#top = scrollTop;
    if (!this.#isFollowing && scrollTop < NEAR_THE_TOP_PX) this.#showEarlier();
  };

  /**
   * What a reader unfolds must not be scrolled away.
   * @param {Event} event
   */
  #onClick = ({ target }) => {
    if (!(target instanceof Element && target.closest('details:not([open]) > summary, .unfolds'))) return;
    this.#isFollowing = false;
    requestAnimationFrame(() => {
      const { scrollHeight = 0, scrollTop = 0, clientHeight = 0 } = this.#scroller.current ?? {};
      this.#isFollowing = scrollHeight - scrollTop - clientHeight < AT_THE_END_PX;
      this.forceUpdate();
    });
  };

  #showEarlier = () => {
    const scroller = this.#scroller.current;
    if (!scroller || this.#first === 0) return;
    const below = scroller.scrollHeight - scroller.scrollTop;
    [this.#first, this.#isFollowing] = [Math.max(0, this.#first - BATCH), false];
    this.forceUpdate(() => (scroller.scrollTop = scroller.scrollHeight - below));
  };

  render() {
    const { conversation } = this.props;
    const { spoken, active, activities, setback, unread, unlisted, executions } = conversation;
    const latest = Math.max(0, spoken.length - BATCH);
    if (this.#first > latest || (this.#isFollowing && this.#first < latest - 2 * BATCH)) this.#first = latest;

    const waiting = new Set(active?.interrupts.map((it) => it.tool_call_id));
    // The inbox may know of a pause before its messages have been read here.
    const cards = pauses.kept.filter(
      (pause) =>
        pause.isInOwnThread(conversation.id) &&
        (pause.hasEnded || pause.execution.checkpoint_id === active?.checkpoint_id),
    );
    const draw = (/** @type {Message} */ message, /** @type {number} */ at) => {
      const execution = message.checkpoint_id ? message.execution_id : active?.id;
      return drawMessage(
        message,
        { conversation, execution, activity: activities.get(execution ?? ''), waiting },
        this.#first + at,
      );
    };
    const last = active ?? executions[0];
    const activity =
      active || setback || spoken.at(-1)?.execution_id === last?.id ? activities.get(last?.id ?? '') : undefined;
    const remark = (/** @type {string | undefined} */ id) => {
      if (!id) return 'Sending…';
      if (active?.id === id)
        return active.status === 'interrupted'
          ? 'The agent reads this once you have decided'
          : 'The agent reads this next';
      return setback?.id === id ? 'The agent did not read this' : 'Sent';
    };
    const retry = async () => {
      await post(`executions/${setback?.id}/retry`);
      conversation.refresh();
    };
    return html`<div class="transcript">
      <div
        class="page"
        ref=${this.#scroller}
        tabindex="0"
        role="region"
        aria-labelledby="messages"
        onScroll=${this.#onScroll}
        onClickCapture=${this.#onClick}
      >
        <div class="column">
          <h2 class="unsighted" id="messages">Messages</h2>
          ${this.#first > 0 && html`<button class="button quiet earlier" onClick=${this.#showEarlier}>Show earlier messages</button>`}
          ${spoken.length + unread.length === 0 && !active && !setback && html`<${Empty} symbol="message" title="No messages yet">Write one below to begin.<//>`}
          ${[...spoken.slice(this.#first), ...unlisted].map(draw)}
          ${[...(activity?.notes ?? [])].map((note) => html`<p class="note warn">${icon('alert')}<span>${note}</span></p>`)}
          ${activity?.writeOutcome && html`<${WriteNotice} outcome=${activity.writeOutcome} />`}
          ${active && activity?.main.retry && html`<${ModelWait} wait=${activity.main.retry} />`}
          ${cards.map((pause) => html`<${Decisions} key=${pause.name} pause=${pause} onDone=${() => conversation.refresh()} />`)}
          ${unread.map((sent) => html`<${Said} key=${sent.id} content=${sent.content} remark=${remark(sent.execution)} />`)}
          ${active && active.status !== 'interrupted' && html`<p class="working">${active.status === 'queued' ? 'Queued' : 'Working'}</p>`}
          ${setback?.status === 'cancelled' && html`<p class="note">${icon('stop')}<span>Stopped. Send a message to go on.</span></p>`}
          <${Problem} text=${setback?.error && `The run failed: ${setback.error.message}`} />
          ${setback?.status === 'failed' && !active && html`<p><${Action} symbol="rewind" label="Retry" run=${retry} /></p>`}
        </div>
      </div>
      ${!this.#isFollowing && html`<button class="button latest" onClick=${this.follow}>${icon('down')}Latest</button>`}
    </div>`;
  }
}
