// What agents have said of a name: its type, its help and its unit.

import { prometheus } from "./api.js";
import { html, quiet } from "./dom.js";
import { selectorsIn } from "./selectors.js";

const MAX_NAMES = 4; // of one query
const MAX_REMEMBERED = 100;
const REMEMBER_MS = 30_000;
const PART = /_(?:bucket|count|sum|total)$/;

const remembered = new Map();
const isTold = ({ type, help }) => type !== "unknown" || help;
const ask = async (name) => new Map(Object.entries((await prometheus("metadata", { metric: name }, "GET")).data));

// A histogram or a counter may be described under its name without the suffix. Its unit is not that of its parts.
async function lookUp(name) {
  const [own, whole] = [(await ask(name)).get(name) ?? [], name.replace(PART, "")];
  if (own.some(isTold) || !whole || whole === name) return own;
  const inherited = ((await ask(whole)).get(whole) ?? []).filter(({ type }) => !["unknown", "gauge"].includes(type));
  return inherited.length ? inherited.map((each) => ({ ...each, unit: "" })) : own;
}

// Senders may differ, so a name may have several descriptions.
export async function describe(name) {
  if (!(remembered.get(name)?.untilMs > Date.now())) {
    if (remembered.size >= MAX_REMEMBERED) remembered.clear();
    remembered.set(name, { descriptions: await lookUp(name), untilMs: Date.now() + REMEMBER_MS });
  }
  return remembered.get(name).descriptions;
}

export async function describeNames(query) {
  const names = [...new Set(selectorsIn(query).map(({ name }) => name))].filter(Boolean).slice(0, MAX_NAMES);
  const told = async (name) => (await describe(name)).filter(isTold).map((each) => ({ name, ...each }));
  return (await Promise.all(names.map(told))).flat();
}

export const renderDescriptions = (descriptions) =>
  descriptions.map(({ name, type, unit, help }) =>
    html("p", {}, html("code", {}, name), " ", quiet(unit ? `(${type}, in ${unit})` : `(${type})`), " ", help),
  );
