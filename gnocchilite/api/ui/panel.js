// A part of the page that keeps itself current, and that heals after an error.

import { nextSuccess } from "./api.js";
import { byId, html, notice } from "./dom.js";

const RETRY_MS = 3000;
const WATCH_MS = 5000;
const REST_FACTOR = 5; // a panel that is slow to load twice in a row rests this many times as long
const MAX_REST_MS = 60_000;

export class Panel {
  #area;
  #task = null;
  #timer;
  #shown;

  constructor(area) {
    this.#area = area;
  }

  // Fill the area with the nodes that `render` makes of what `load` gives, and again every `everyMs`.
  // `onError` may clear away what an error makes untrue. A slow reply never replaces that of a later task.
  show({ load, render, everyMs = Infinity, onLoad = () => {}, onError = () => {} }) {
    this.#task = { load, render, everyMs, onLoad, onError, tookMs: 0 };
    this.#shown = null;
    this.#area.ariaBusy = "true";
    return this.#run(this.#task);
  }

  // Show what only some users may see. To the others the `refusal` is no fault.
  watch({ load, render, refusal, everyMs = WATCH_MS }) {
    this.show({
      load: () => load().catch((error) => (error.status === 403 ? null : Promise.reject(error))),
      render: (data) => (data ? render(data) : [notice(refusal)]),
      everyMs,
    });
  }

  clear(...nodes) {
    this.#task = null;
    this.#put(nodes);
  }

  async #run(task) {
    clearTimeout(this.#timer);
    const beganMs = performance.now();
    let restMs = task.everyMs;
    try {
      const data = await task.load();
      if (task !== this.#task) return;
      // Unchanged nodes stay, with their focus and their selected text.
      const state = restMs < Infinity && JSON.stringify(data);
      if (!state || state !== this.#shown) this.#put(task.render(data));
      this.#shown = state;
      task.onLoad();
      const tookMs = performance.now() - beganMs;
      restMs = Math.max(restMs, Math.min(REST_FACTOR * Math.min(tookMs, task.tookMs), MAX_REST_MS));
      task.tookMs = tookMs;
    } catch (error) {
      if (task !== this.#task) return;
      task.onError();
      if (error.message !== this.#shown) this.#put([this.#complaint(error, task)]);
      this.#shown = error.message;
      if (error.isCostly) return; // Only the user asks again.
      // At each try the browser would ask for a password, so the panel waits until another request has got through.
      if (error.status === 401) return void nextSuccess().then(() => task === this.#task && this.#run(task));
      restMs = error.mayPass ? RETRY_MS : Math.max(restMs, RETRY_MS);
    }
    if (restMs < Infinity) this.#later(task, restMs);
  }

  #later(task, restMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      if (task !== this.#task) return;
      if (document.hidden || !this.#area.closest("main").checkVisibility()) this.#later(task, 500);
      else this.#run(task);
    }, restMs);
  }

  #complaint(error, task) {
    const retry = html("button", {}, "Try again");
    retry.addEventListener("click", () => this.show(task));
    return html(
      "p",
      { class: "notice bad", role: "alert" },
      error.message,
      " ",
      (error.mayPass || error.isCostly) && retry,
    );
  }

  // The focus passes to the new node that has the same id.
  #put(nodes) {
    const focused = this.#area.contains(document.activeElement) && document.activeElement.id;
    this.#area.replaceChildren(...nodes.filter(Boolean));
    if (focused) byId(focused)?.focus({ preventScroll: true });
    this.#area.ariaBusy = "false";
  }
}
