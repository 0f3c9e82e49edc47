// Find resources, metrics without a resource, and labelled series, by a text in any letter case.
// Each search gives up to one more than MAX_FOUND, to tell whether there are more.

import { get, post, prometheus } from "./api.js";
import { spellLabel } from "./words.js";

export const MAX_FOUND = 50;
const COMMON_FIELDS = ["original_resource_id", "project_id", "user_id", "creator"];
const NAME_FIELDS = ["display_name", "name"];
const MAX_LABELS = 200;
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;
const LABELLED = 'resource_type=""'; // the metrics of resources are series too, and have this label

const containing = (text) => `%${text.replace(/[\\%_]/g, "\\$&")}%`;
const anyOf = (text, fields) => ({
  or: [
    ...fields.map((field) => ({ ilike: { [field]: containing(text) } })),
    ...(UUID.test(text) ? [{ "=": { id: text } }] : []),
  ],
});

// The text attributes of each type, by its name.
export async function resourceTypes() {
  const types = await get(["resource_type"]);
  return new Map(
    types.map(({ name, attributes }) => [
      name,
      Object.keys(attributes).filter((key) => attributes[key].type === "string"),
    ]),
  );
}

// A filter knows only the attributes of the type searched, so a search of all types asks each type that has names.
export async function findResources(text, types, type) {
  const filters = [
    ...(type ? [{ "=": { type } }] : []),
    ...(text ? [anyOf(text, [...COMMON_FIELDS, ...(types.get(type) ?? [])])] : []),
  ];
  const searches = [[type || "generic", filters.length ? { and: filters } : {}]];
  for (const [other, fields] of text && !type ? types : []) {
    const names = fields.filter((field) => NAME_FIELDS.includes(field));
    if (names.length) searches.push([other, anyOf(text, names)]);
  }
  const query = { details: true, limit: MAX_FOUND + 1, sort: "started_at:desc" };
  const pages = await Promise.all(searches.map(([each, filter]) => post(["search", "resource", each], query, filter)));
  return [...new Map(pages.flat().map((resource) => [resource.id, resource])).values()];
}

export function findMetrics(text) {
  // The filter language cannot escape a quote, so one stands for any character.
  const matches = UUID.test(text) ? `id = "${text}"` : `name ilike "${containing(text).replaceAll('"', "_")}"`;
  return get(["metric"], {
    filter: `resource_id = null${text && ` and ${matches}`}`,
    limit: MAX_FOUND + 1,
    sort: "name:asc",
  });
}

// A word may be in the name or in any label. Of two words, the first is in the name and the second in a label.
async function selectorsFor(text) {
  if (/\{.*\}$/.test(text)) return [text];
  const matcher = (label, word) =>
    `${spellLabel(label)}=~${JSON.stringify(`(?i).*${word.replace(/[^\p{L}\p{N}_]/gu, "\\$&")}.*`)}`;
  if (!text) return [`{__name__!="", ${LABELLED}}`];
  const { data: labels } = await prometheus("labels", { limit: MAX_LABELS });
  const [, first, rest] = text.match(/^(\S+)\s+(.+)$/) ?? [];
  const inAnyLabel = (word, ...more) =>
    labels.map((label) => `{${[matcher(label, word), ...more, LABELLED].join(", ")}}`);
  return [...inAnyLabel(text), ...(rest ? inAnyLabel(rest, matcher("__name__", first)) : [])];
}

export async function findSeries(text) {
  const selectors = await selectorsFor(text);
  if (!selectors.length) return [];
  const { data } = await prometheus("series", { "match[]": selectors, limit: 4 * MAX_FOUND });
  // A metric without a resource is a series with this label alone, and is listed as a metric.
  return data.filter((labels) => !labels.metric_id || Object.keys(labels).length > 2).slice(0, MAX_FOUND + 1);
}
