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
    await context.route('**/console/{src,vendor}/**', (route) =>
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

/**
 * Another tab of the same browser, at the same address.
 * @param {Page} page
 */
export async function secondTab(page) {
  const other = await page.context().newPage();
  await other.goto(page.url());
  return other;
}

/**
 * From now on, each of the tab's requests takes 600 ms longer.
 * @param {Page} page
 */
export async function slowNetwork(page) {
  const session = await page.context().newCDPSession(page);
  await session.send('Network.enable');
  const conditions = { offline: false, latency: 600, downloadThroughput: -1, uploadThroughput: -1 };
  await session.send('Network.emulateNetworkConditions', conditions);
}

/**
 * Keeps the tab's requests of one kind from leaving, until the function that it returns is called.
 * @param {Page} page
 * @param {string} method
 * @param {RegExp} address
 */
export async function holdRequests(page, method, address) {
  let release = () => {};
  const released = new Promise((resolve) => (release = () => resolve(null)));
  await page.route(address, async (route) => {
    if (route.request().method() === method) await released;
    // The page may have closed by then.
    await route.fallback().catch(() => {});
  });
  return release;
}

/**
 * The next request to this address reaches the server, and its answer is lost.
 * @param {Page} page
 * @param {string} address
 */
export const loseAnswer = (page, address) =>
  page.route(address, (route) => route.fetch().then(() => route.abort()), { times: 1 });

/**
 * Waits until there is a card, and every card takes input.
 * @param {Page} page
 */
export async function settled(page) {
  await page.locator('.card').first().waitFor();
  await shows(page.locator('.decisions [aria-disabled=true]'), []);
}
