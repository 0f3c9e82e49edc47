// Evaluate a query at steps over a range. The range has its start, but not its end.

import { prometheus } from "./api.js";
import { DAY_MS, offsetMs } from "./zone.js";

const ROUND_MS = [1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 43200].map(
  (seconds) => seconds * 1000,
);

export const roundedUp = (ms) => ROUND_MS.find((each) => each >= ms) ?? DAY_MS * Math.ceil(ms / DAY_MS);
export const stepOf = ([startMs, endMs], maxSteps = 1500) => roundedUp((endMs - startMs) / maxSteps);

// The first and the last lie on whole steps of the zone's clocks, so that a refresh moves the curve and does not
// redraw it from other samples.
export function stepsIn([startMs, endMs], stepMs) {
  const shiftMs = offsetMs(startMs);
  const [first, after] = [startMs, endMs].map((ms) => Math.ceil((ms + shiftMs) / stepMs) * stepMs - shiftMs);
  return first < after ? [first, after - stepMs] : [startMs, startMs];
}

export function stepped(query, range, stepMs) {
  const [start, end] = stepsIn(range, stepMs).map((ms) => ms / 1000);
  return prometheus("query_range", { query, start, end, step: stepMs / 1000 });
}
