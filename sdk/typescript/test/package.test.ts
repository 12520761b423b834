// Uses the packed package as a newcomer would, in a folder outside the checkout.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { PACKAGE, REPOSITORY, call, folder, scripted } from './support/fixtures.js';

const { devDependencies } = JSON.parse(readFileSync(join(PACKAGE, 'package.json'), 'utf8')) as {
  devDependencies: Record<string, string>;
};

const BROWSER_PROGRAM = `
import { Client } from 'holdfast/client';

const client = new Client({ url: location.origin });
for await (const event of await client.streamExecution({ input: 'Hello.' })) {
  if (event.type === 'message_delta') document.body.append(event.text);
  // @ts-expect-error: only some events have text.
  document.body.append(event.text);
}
`;

async function run(cwd: string, command: string, args: string[], env: NodeJS.ProcessEnv = {}): Promise<string> {
  try {
    return (await promisify(execFile)(command, args, { cwd, env: { ...process.env, ...env } })).stdout;
  } catch (error) {
    const { message, stdout } = error as Error & { stdout: string };
    assert.fail(`${message}\n${stdout}`);
  }
}

function firstExample(path: string): string | undefined {
  return /```ts\n(.*?)```/s.exec(readFileSync(path, 'utf8'))?.[1];
}

/** Returns a program that compiles only if each top-level key of `agent.yaml` has a type. */
function keysProgram(): string {
  const surface = readFileSync(join(REPOSITORY, 'tests/releases/surface.txt'), 'utf8');
  const keys = Array.from(surface.matchAll(/^agent\.yaml (\w+)$/gm), ([, key]) => key);
  assert.ok(keys.includes('system_prompt'));
  return `export const keys: (keyof import('holdfast').AgentOptions)[] = ${JSON.stringify(keys)};`;
}

test("the packed package runs the README's example, and type-checks for Node and for a browser", async () => {
  const example = firstExample(join(REPOSITORY, 'README.md'))!;
  assert.equal(firstExample(join(PACKAGE, 'README.md')), example);
  assert.equal(firstExample(join(REPOSITORY, 'docs/typescript.md')), example);
  const app = folder({
    'package.json': '{"type": "module"}',
    'main.ts': example,
    'keys.ts': keysProgram(),
    'page.ts': BROWSER_PROGRAM,
  });

  // Other tests are using the build, so it must not be made again.
  const tarball = await run(PACKAGE, 'npm', ['pack', '--silent', '--ignore-scripts', '--pack-destination', app]);
  const others = ['zod', '@types/node'].map((name) => `${name}@${devDependencies[name]}`);
  const flags = ['--prefer-offline', '--ignore-scripts', '--no-audit', '--no-fund'];
  await run(app, 'npm', ['install', ...flags, `./${tarball.trim()}`, ...others]);

  const compile = (files: string[], options: object) => {
    const compilerOptions = { strict: true, skipDefaultLibCheck: true, target: 'es2022', ...options };
    writeFileSync(join(app, 'tsconfig.json'), JSON.stringify({ files, compilerOptions }));
    return run(app, join(PACKAGE, 'node_modules/.bin/tsc'), []);
  };
  await compile(['main.ts', 'keys.ts'], { module: 'nodenext', lib: ['es2022'], types: ['node'] });
  await compile(['page.ts'], { module: 'preserve', lib: ['es2022', 'dom'], types: [], noEmit: true });

  const model = scripted({ Refund: [call('refund', { order: '7', cents: 1250 }), { text: 'Order 7 is refunded.' }] });
  const printed = await run(app, process.execPath, ['main.js'], { HOLDFAST_MODEL: model });
  assert.equal(printed, 'Order 7 is refunded.\n');
});
