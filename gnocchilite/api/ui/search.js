// Ask the server what fits a text. It ranks each kind, and puts the kind with the best fit first.

import { get } from "./api.js";

const FIRST_PAGE = 20;
export const MAX_MORE = 1000;
export const KINDS = { "(series)": "series", "(metrics)": "metric" }; // no resource type can have these names

export const typeNames = async () => (await get(["resource_type"])).map(({ name }) => name).sort();

// `type` is a resource type or one of KINDS. `more` says how many results each kind has after its first page.
export async function find(text, type, more, refresh) {
  const scope = !type ? {} : Object.hasOwn(KINDS, type) ? { kind: KINDS[type] } : { kind: "resource", resource_type: type };
  const page = (query) => get(["find"], { q: text, ...scope, ...query });
  const found = await page({ limit: FIRST_PAGE, refresh });
  for (const group of found.groups.filter(({ kind, has_more: hasMore }) => hasMore && more[kind])) {
    const [rest] = (await page({ kind: group.kind, offset: FIRST_PAGE, limit: more[group.kind] })).groups;
    group.results.push(...(rest?.results ?? []));
    group.has_more = Boolean(rest?.has_more);
  }
  return found;
}
