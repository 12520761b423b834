// Waiting. A hidden tab asks for nothing, since all tabs share the browser's six connections to a host.

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {number} failures How many there were in a row before this one. */
export const backOff = (failures) => sleep(Math.min(250 * 2 ** failures, 8000) * (0.5 + Math.random() / 2));

export async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true }));
  }
}

const POLL_MS = 2500;
const GAP_MS = 150;

/** Runs a job now and then, and sooner when asked. Runs never overlap, so an older answer never replaces a newer. */
export class Poller {
  #isWanted = false;
  #wake = () => {};

  /**
   * @param {() => Promise<void>} job It must not fail.
   * @param {AbortSignal} signal
   */
  async run(job, signal) {
    for (await visible(); !signal.aborted; await visible()) {
      this.#isWanted = false;
      await job();
      await sleep(GAP_MS);
      if (this.#isWanted) continue;
      await new Promise((resolve) => {
        this.#wake = () => resolve(null);
        setTimeout(resolve, POLL_MS);
      });
    }
  }

  soon() {
    this.#isWanted = true;
    this.#wake();
  }
}
