// Copies the libraries that the page loads from their npm packages, unchanged. With --check, only compares.

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const BUILDS = {
  preact: 'dist/preact.module.js',
  htm: 'dist/htm.module.js',
  marked: 'lib/marked.esm.js',
  diff: 'dist/diff.min.js',
};
const vendor = join(import.meta.dirname, 'vendor');

/** @type {Map<string, Buffer>} */
const wanted = new Map();
for (const [name, build] of Object.entries(BUILDS)) {
  const from = join(import.meta.dirname, 'node_modules', name);
  wanted.set(`${name}.js`, readFileSync(join(from, build)));
  wanted.set(`${name}.LICENSE`, readFileSync(join(from, 'LICENSE')));
  wanted.set(`${name}.d.ts`, Buffer.from(`export ${name === 'htm' ? '{ default }' : '*'} from '${name}';\n`));
}

if (process.argv.includes('--check')) {
  const found = new Map(readdirSync(vendor).map((name) => [name, readFileSync(join(vendor, name))]));
  for (const name of new Set([...wanted.keys(), ...found.keys()])) {
    const content = found.get(name);
    if (content && wanted.get(name)?.equals(content)) continue;
    console.error(`vendor/${name} is not what the pinned packages give; run \`npm run vendor\``);
    process.exitCode = 1;
  }
} else {
  rmSync(vendor, { recursive: true, force: true });
  mkdirSync(vendor);
  for (const [name, content] of wanted) writeFileSync(join(vendor, name), content);
}
