// Turns a caller's value into the JSON that is sent.

import { invalidRequest, messageOf } from './errors.js';

export function stringify(json: unknown): string {
  try {
    // Text that was cut in the middle of a character is not Unicode, and the server would refuse it.
    return JSON.stringify(json, (_, value: unknown) => (typeof value === 'string' ? value.toWellFormed() : value));
  } catch (error) {
    throw invalidRequest(`the request has no JSON form: ${messageOf(error)}`);
  }
}
