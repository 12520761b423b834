// Decisions in their short forms, and the question of which pause they answer.

import { PLAIN_OBJECT, checkValue } from './arguments.js';
import { ApiError, invalidRequest } from './errors.js';
import type { Decision, DecisionInput, Decisions, Execution, Interrupt } from './types.js';

const DECISIONS = { ...PLAIN_OBJECT, expected: "an object, as in { [interrupt.id]: 'approve' }" };

/** Returns the decisions as the API takes them. */
export function longForms(decisions: Decisions): Record<string, Decision> {
  checkValue('the decisions', decisions, DECISIONS);
  return Object.fromEntries(Object.entries(decisions).map(([id, decision]) => [id, longForm(id, decision)]));
}

function longForm(id: string, decision: DecisionInput): Decision {
  if (decision === true || decision === 'approve') return { type: 'approve' };
  if (decision === false || decision === 'reject') return { type: 'reject' };
  if (typeof decision === 'object' && decision !== null) return decision;
  const given = JSON.stringify(decision);
  throw invalidRequest(`the decision on interrupt ${id} is ${given}; give 'approve', 'reject', a boolean or an object`);
}

/** Returns those that the execution's user decides. Reviewers decide the others. */
export function ownInterrupts(interrupts: readonly Interrupt[]): Interrupt[] {
  return interrupts.filter((interrupt) => !interrupt.reviewers);
}

export function idsOf(interrupts: readonly Interrupt[]): string[] {
  return interrupts.map((interrupt) => interrupt.id);
}

/** Whether a pause's interrupts have exactly these ids. No two pauses of an execution have the same set of them. */
export function hasIds(interrupts: readonly Interrupt[], ids: readonly string[]): boolean {
  return interrupts.length === ids.length && interrupts.every((interrupt) => ids.includes(interrupt.id));
}

/** Whether the execution still waits in the pause whose interrupts have these ids. */
export function isPausedAt(execution: Execution, ids: readonly string[]): boolean {
  return execution.status === 'interrupted' && hasIds(execution.interrupts, ids);
}

/** Whether this is how the server refuses decisions on a pause that is over. It refuses bad decisions in the same way. */
export function mayMeanPauseIsOver(error: unknown): boolean {
  return error instanceof ApiError && (error.code === 'not_interrupted' || error.code === 'invalid_decisions');
}
