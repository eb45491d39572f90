// Polls the data of one part of the page, but only while that part is visible.

import { UNREACHABLE, fetchJson } from "./api.js";
import { setMessage } from "./dom.js";
import { addStateListener } from "./view_state.js";

const REQUEST_TIMEOUT_MS = 15_000;
const RETRY_SECONDS_MAX = 3;

// `element` has the interval in `data-poll-seconds`, and its `.status` child shows a message. Its `data-state` is
// "ready", "loading" or "failed"; the stylesheet hides its `.data` unless that is the result of the current URL.
export class Panel {
  #element;
  #options;
  #timer;
  #abortController;
  #isInViewport = false;
  #url = null;
  #nextPollTime = 0;
  #result = null;

  // `getUrl` returns a falsy value while there is nothing to fetch. It polls while `observedElement` is visible.
  constructor(element, { getUrl, render, handleError, observedElement = element }) {
    this.#element = element;
    this.#options = { getUrl, render, handleError };
    new IntersectionObserver(
      (entries) => {
        this.#isInViewport = entries.at(-1).isIntersecting;
        this.update();
      },
      { rootMargin: "100px" },
    ).observe(observedElement);
    document.addEventListener("visibilitychange", () => this.update());
    addStateListener(() => this.update());
  }

  // Fetches if the URL has changed or a poll is due, and otherwise renders the last result again.
  update() {
    const url = this.#options.getUrl() || null;
    if (url !== this.#url) {
      this.#abortController?.abort();
      [this.#url, this.#result, this.#nextPollTime] = [url, null, 0];
      this.#setState("loading", url ? "Loading…" : "");
    }
    if (this.#result) this.#options.render(this.#result);
    this.#schedulePoll();
  }

  #schedulePoll() {
    clearTimeout(this.#timer);
    if (!this.#url || !this.#isInViewport || document.hidden || this.#nextPollTime === Infinity) return;
    const delayMs = this.#nextPollTime - performance.now();
    if (delayMs > 0) this.#timer = setTimeout(() => this.#schedulePoll(), Math.ceil(delayMs));
    else this.#poll();
  }

  async #poll() {
    this.#abortController?.abort();
    const { signal } = (this.#abortController = new AbortController());
    const intervalSeconds = Number(this.#element.dataset.pollSeconds);
    // A slow panel, such as retention, may take as long as its interval.
    const timeout = AbortSignal.timeout(Math.max(REQUEST_TIMEOUT_MS, 1000 * intervalSeconds));
    this.#nextPollTime = Infinity;
    const [{ value, reason: error }] = await Promise.allSettled([
      fetchJson(this.#url, AbortSignal.any([signal, timeout])),
    ]);
    if (signal.aborted) return;
    this.#nextPollTime =
      performance.now() + 1000 * (error ? Math.min(intervalSeconds, RETRY_SECONDS_MAX) : intervalSeconds);
    this.#schedulePoll();
    if (!error) {
      this.#result = value;
      this.#setState("ready", "");
      this.#options.render(value);
      return;
    }
    // While the server is unreachable the page's banner says so, and a result for the same URL stays.
    if (error.code !== UNREACHABLE || !this.#result) {
      this.#result = null;
      this.#setState("failed", error.message);
    }
    this.#options.handleError?.(error);
  }

  #setState(state, message) {
    this.#element.dataset.state = state;
    const status = this.#element.querySelector(":scope > .status");
    if (status) setMessage(status, message);
  }
}
