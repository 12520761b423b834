// Other users' calls that this user reviews, and which interrupts of a pause are this user's to decide.

/** @import {InboxInterrupt, PausedExecution} from './types.js' */
import { list } from './api.js';

/**
 * Nobody reviews their own calls.
 * @param {PausedExecution} execution
 */
export const decidableOf = ({ interrupts, asked_by }) => interrupts.filter(({ reviewers }) => asked_by || !reviewers);

/** Returns the executions that wait for this user's review, each with only the interrupts that are for this user. */
export async function readReviews() {
  /** @type {InboxInterrupt[]} */
  const inbox = await list('interrupts');
  /** @type {Map<string, PausedExecution>} */
  const byId = new Map();
  for (const interrupt of inbox) {
    const { execution_id: id, thread_id, agent, user, paused_at, reviewers } = interrupt;
    if (!reviewers || !user) continue;
    const interrupts = [...(byId.get(id)?.interrupts ?? []), interrupt];
    // A reviewer sees no checkpoint, so the interrupts' ids tell one pause from the next.
    const checkpoint_id = interrupts.map((it) => it.id).join();
    byId.set(id, { id, thread_id, agent, interrupts, checkpoint_id, updated_at: paused_at, asked_by: user });
  }
  return [...byId.values()];
}
