// Finds the `holdfast` binary, and writes its flags.

import { ServerStartError } from './client/errors.js';

/** Returns `HOLDFAST_BIN`, or else the name by which the system looks on `PATH`. */
export function binary(): string {
  return process.env.HOLDFAST_BIN || 'holdfast';
}

/** Returns the error for a binary that the system could not start. */
export function cannotRunBinary(cause: Error): ServerStartError {
  const message = process.env.HOLDFAST_BIN
    ? `cannot run ${process.env.HOLDFAST_BIN}, which HOLDFAST_BIN names: ${cause.message}`
    : `cannot run holdfast: ${cause.message}; put the binary on PATH, or name it in HOLDFAST_BIN`;
  return new ServerStartError(message, { cause });
}

/** Returns no words for an absent value. The value is joined to the flag, so that one that begins with a dash stays a value. */
export function flag(name: string, value: string | undefined): string[] {
  return value === undefined ? [] : [`--${name}=${value}`];
}
