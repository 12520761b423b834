import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertAccessible, open, press, send, shows, talk } from './support/browser.js';

const MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>';

test('markup from a model or a user stays text, and links lead only to the web', async (t) => {
  const links =
    '[a](javascript:window.ran=1) [b](data:text/html,x) [c](/api/v1/me) [d](https://a.example/) ![e](https://a.example/e.png)';
  const script = [{ replies: [{ text: `${MARKUP}\n\n${links} \`<b>&amp;\` &lt;i&gt;` }] }];
  const { server, page, visit } = await open(t, {
    script: [{ when: 'Deep', replies: [{ text: `${'>'.repeat(5000)} bottom` }] }, ...script],
  });
  await server.run(MARKUP);
  await visit('threads/t');
  await shows(page.locator('h1, .said p, .markdown p'), [MARKUP, MARKUP, MARKUP, 'a b c d Image: e <b>&amp; <i>']);
  const targets = await page.locator('.markdown a').evaluateAll((all) => all.map((it) => it.getAttribute('href')));
  assert.deepEqual(targets, ['https://a.example/', 'https://a.example/e.png']);
  await send(page, 'Deep');
  await page.locator('.markdown', { hasText: 'bottom' }).waitFor();
  assert.equal(await page.locator('body :is(img, script)').count(), 0);
  assert.equal(await page.evaluate('window.ran'), undefined);
});

test('HTML and SVG files are shown as text, whatever their names', async (t) => {
  const svg = '<svg xmlns="http://www.w3.org/2000/svg" onload="window.ran=1"/>';
  const files = { 'page.html': MARKUP, 'drawing.svg': svg, 'false.png': svg };
  const { server, page, visit } = await open(t, {});
  await server.run('Hi', { files });
  for (const [name, content] of Object.entries(files)) {
    await visit(`threads/t/files/workspace/${name}`);
    await shows(page.locator('.detail h2, .output'), [name, content]);
    assert.equal(await page.locator('body :is(img, script, iframe, object)').count(), 0);
  }
  assert.equal(await page.evaluate('window.ran'), undefined);
});

test('a shared link leads through sign-in, and a key that is withdrawn leads back, with the draft kept', async (t) => {
  const [key, next] = ['the-first-key-of-ann', 'the-second-key-of-ann'];
  const { server, page, visit } = await open(t, {
    env: { HOLDFAST_API_KEYS: `ann:${key}` },
    expected: /401|net::ERR_/,
  });
  const signIn = (/** @type {string} */ given) =>
    page
      .getByLabel('API key')
      .fill(given)
      .then(() => press(page, 'Sign in'));
  server.key = key;
  await server.run('Private');
  await visit('threads/t');
  await signIn('not-the-key-of-anyone');
  await page.getByText('does not accept this key').waitFor();
  await assertAccessible(page);
  await signIn(key);
  await page.getByText('Hello.').waitFor();
  await shows(talk(page), ['Private', 'Hello.']);
  await page.getByRole('textbox').fill('Half a thought');

  await server.kill();
  await server.start({ HOLDFAST_API_KEYS: `ann:${next}` });
  await page.getByText('no longer accepted').waitFor();
  await signIn(next);
  assert.equal(await page.getByRole('textbox', { name: 'Message' }).inputValue(), 'Half a thought');
  await press(page, 'Sign out');
  await page.getByText('needs a key').waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
});

test('the next user gets no draft and stays signed in, and signing out reaches every tab', async (t) => {
  const [ann, bob] = ['the-only-key-of-ann', 'the-only-key-of-bob'];
  const { server, page, visit } = await open(t, {
    env: { HOLDFAST_API_KEYS: `ann:${ann}` },
    expected: /401|net::ERR_/,
  });
  const signIn = async (/** @type {string} */ key) => {
    await page.getByLabel('API key').fill(key);
    await press(page, 'Sign in');
    await page.getByRole('textbox', { name: 'Message' }).waitFor();
  };
  await visit('');
  await signIn(ann);
  await page.getByRole('textbox').fill('For my eyes');
  await server.kill();
  await server.start({ HOLDFAST_API_KEYS: `bob:${bob}` });
  await signIn(bob);
  assert.equal(await page.getByRole('textbox').inputValue(), '');
  await page.reload();
  await shows(page.locator('.account .title'), ['bob']);

  await press(page, 'Sign out');
  await page.getByLabel('Stay signed in').check();
  await signIn(bob);
  const other = await page.context().newPage();
  await other.goto(server.url);
  await press(other, 'Sign out');
  await page.getByText('needs a key').waitFor();
});
