// Build elements. Strings only ever become text nodes, so that no name can be read as markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const notice = (text) => html("p", { class: "notice" }, text);
export const quiet = (text) => html("span", { class: "quiet" }, text);
export const tile = (label, value, isBad) =>
  html("div", {}, html("dt", {}, label), html("dd", { class: isBad ? "bad" : "" }, value));

// Each cell knows its heading, which a narrow screen shows beside it.
export function table(headings, rows) {
  const line = (cells) =>
    html("tr", {}, ...cells.map((cell, column) => html("td", { "data-heading": headings[column] }, cell)));
  const head = html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows.map(line)));
}

// Set a select's [value, label] choices. Choices that are as they were stay, so that an open list does not close.
export function offer(select, choices, chosen) {
  const present = [...select.options].map((option) => [option.value, option.text]);
  if (JSON.stringify(present) !== JSON.stringify(choices)) {
    select.replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
  }
  if (select.value !== chosen) select.value = chosen;
}
