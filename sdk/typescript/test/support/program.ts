// Runs test/programs/ledger.ts as a program of its own, which a test can kill.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { TestContext } from 'node:test';
import { PACKAGE } from './fixtures.js';

export interface ProgramOptions {
  /** Options of the agent. */
  agent: object;
  mode: 'run' | 'serve';
  idempotent?: boolean;
  /** The call with this argument never returns. */
  hangOn?: string;
}

export function startProgram(t: TestContext, cwd: string, options: ProgramOptions) {
  const env = { ...process.env, HOLDFAST_LEASE_SECONDS: '2' };
  const child = spawn(process.execPath, [join(PACKAGE, 'build/programs/ledger.js'), JSON.stringify(options)], {
    cwd,
    env,
  });
  t.after(() => child.kill('SIGKILL'));
  const ended = Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')]).then(([stdout, stderr]) => {
    return { stdout, stderr, code: child.exitCode };
  });
  return { child, ended };
}

/** Returns the calls that programs in this folder have begun. */
export function ledger(cwd: string): { item: string; callId: string; attempt: number }[] {
  const path = join(cwd, 'ledger');
  const lines = existsSync(path) ? readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
  return lines.map((line) => JSON.parse(line) as ReturnType<typeof ledger>[number]);
}

/** Returns the ids of the processes that a program has started, on Linux. */
export function childrenOf(pid: number): number[] {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean).map(Number);
}

export function isRunning(pid: number): boolean {
  try {
    // An orphan that has ended stays a zombie where the first process reaps none, as in some containers.
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}
