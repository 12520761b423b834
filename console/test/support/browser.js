// Chromium from the PATH, on the console of a new server. Any error in the page fails the test.

/** @import {Locator, Page} from 'playwright-core' */
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { after } from 'node:test';
import axe from 'axe-core';
import { chromium } from 'playwright-core';
import { Server } from './server.js';

const PATIENCE_MS = 30_000;

const candidates = (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, 'chromium'));
const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
assert.ok(executablePath, 'put chromium on the PATH, or name it in CHROMIUM');
// Playwright itself turns off background networking, updates and sync.
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
after(() => browser.close());

/**
 * @param {import('node:test').TestContext} test
 * @param {import('./server.js').Setup & {expected?: RegExp}} setup `expected` matches what the browser logs of
 *   requests that the test makes fail.
 */
export async function open(test, setup) {
  const server = new Server(setup);
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, reducedMotion: 'reduce' });
  context.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const errors = [];
  // The browser logs each violation of the content security policy as an error.
  context.on('console', (message) => {
    const isExpected = message.text().startsWith('Failed to load resource') && setup.expected?.test(message.text());
    if (message.type() === 'error' && !isExpected) errors.push(`${message.text()} (${message.location().url})`);
  });
  context.on('weberror', (error) => errors.push(String(error.error().stack)));
  context.on('request', (request) => {
    if (!request.url().replace('blob:', '').startsWith(server.url)) errors.push(`it asked for ${request.url()}`);
    if (server.key && request.url().includes(server.key)) errors.push('the key is in an address');
  });
  test.after(async () => {
    await context.close();
    await server.remove();
    assert.deepEqual(errors, []);
  });
  if (process.env.CONSOLE_FROM_DISK) {
    await context.route('**/console/src/**', (route) =>
      route.fulfill({ path: join(import.meta.dirname, '../../..', new URL(route.request().url()).pathname) }),
    );
  }
  await server.start();
  const page = await context.newPage();
  return { server, page, visit: (/** @type {string} */ route) => page.goto(`${server.url}#/${route}`) };
}

/**
 * Waits until the elements have exactly these texts.
 * @param {Locator} locator
 * @param {string[]} wanted
 */
export async function shows(locator, wanted) {
  for (const deadline = Date.now() + PATIENCE_MS; ;) {
    const found = (await locator.allTextContents()).map((text) => text.trim());
    if (JSON.stringify(found) === JSON.stringify(wanted) || Date.now() > deadline)
      return assert.deepEqual(found, wanted);
    await locator.page().evaluate(() => new Promise(requestAnimationFrame));
  }
}

/**
 * What the user and the main agent have said.
 * @param {Page} page
 */
export const talk = (page) => page.locator('.said:not(.unread) > p, .column > .reply > .markdown');

/**
 * @param {Page | Locator} within
 * @param {string} name
 */
export const press = (within, name) => within.getByRole('button', { name, exact: true }).click();

/**
 * @param {Page} page
 * @param {string} text
 */
export async function send(page, text) {
  await page.getByRole('textbox', { name: 'Message' }).fill(text);
  await press(page, 'Send');
}

/**
 * In both themes, wide and narrow.
 * @param {Page} page
 */
export async function assertAccessible(page) {
  await page.evaluate(axe.source);
  for (const [colorScheme, width] of /** @type {const} */ ([
    ['dark', 375],
    ['light', 1280],
  ])) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    const { violations } = /** @type {axe.AxeResults} */ (
      await page.evaluate('axe.run({resultTypes: ["violations"]})')
    );
    assert.deepEqual(
      violations.flatMap(({ id, nodes }) => nodes.map((node) => `${colorScheme}: ${id}: ${node.html}`)),
      [],
    );
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
  }
}
