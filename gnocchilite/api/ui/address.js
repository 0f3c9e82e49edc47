// The address holds the whole view: every control writes to it, and everything shown is read from it.

const listeners = [];

export const view = () => Object.fromEntries(new URLSearchParams(location.search));

// The address of this view with some parts changed. An empty part is left out.
export function addressWith(changes) {
  const parts = Object.entries({ ...view(), ...changes }).filter(([, value]) => value);
  const path = location.pathname.replace(/^\/+/, "/"); // As a link, `//ui` would name another host.
  return `${path}?${new URLSearchParams(parts)}`.replace(/\?$/, "");
}

// The changes that put something else in the plot, and keep the search and the time range.
// Another resource also keeps the metric, its method and its granularity, so that servers can be compared.
export const showing = (subject) => ({
  ...(subject.resource ? {} : { metric: "", method: "", granularity: "" }),
  resource: "",
  metric_id: "",
  query: "",
  draw: "",
  tab: "",
  ...subject,
});

export function go(changes, { replace = false } = {}) {
  const address = addressWith(changes);
  const isSame = address === location.pathname + location.search;
  history[replace || isSame ? "replaceState" : "pushState"](null, "", address);
  announce();
}

// Call `listener` now, and whenever one of these parts changes.
export function follow(parts, listener) {
  let seen;
  const check = () => {
    const current = view();
    const values = JSON.stringify(parts.map((part) => current[part]));
    if (values === seen) return;
    seen = values;
    listener(current);
  };
  listeners.push(check);
  check();
}

// Make an anchor lead to the view with these changes. It can also be copied, or opened in a new tab.
export function linkTo(anchor, changes, afterwards = () => {}) {
  const update = () => (anchor.href = addressWith(changes));
  update();
  anchor.addEventListener("pointerenter", update);
  anchor.addEventListener("focus", update);
  anchor.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
    afterwards();
  });
  return anchor;
}

function announce() {
  for (const check of listeners) check();
}

addEventListener("popstate", announce);
if (location.hash) go({ resource: location.hash.slice(1) }, { replace: true }); // `/ui#ID` opens a resource too
