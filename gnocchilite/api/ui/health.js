// The Health tab: the backlog and the workers here, and its other panels in modules of their own.

import { follow, view } from "./address.js";
import { get } from "./api.js";
import { byId, html, table, tile } from "./dom.js";
import { Panel } from "./panel.js";
import { showQueries } from "./queries.js";
import { showRejected, startRejected } from "./rejected.js";
import { showTenants } from "./tenants.js";
import { counted, grouped } from "./words.js";

const panel = new Panel(byId("status"));

function render({ storage, metricd, sacks }) {
  const [workers, failing] = [Object.entries(metricd.statistics), Object.entries(sacks.failing)];
  const tiles = [
    tile("Measures waiting", grouped(storage.summary.measures)),
    tile("Longest wait", `${sacks.backlog_age.toFixed(1)} s`),
    tile("Late measures", grouped(sacks.late_measures)),
    tile("Workers", grouped(workers.length), !workers.length),
    tile("Failing sacks", `${failing.length} of ${sacks.count}`, failing.length),
  ];
  return [
    html("dl", { class: "tiles" }, ...tiles),
    failing.length && table(["Failing sack", "Cause"], failing),
    workers.length
      ? table(
          ["Worker", "Holds"],
          workers.map(([id, worker]) => [id, counted(worker.sacks.length, "sack")]),
        )
      : html("p", { class: "warning" }, "No worker is running, so new measures wait."),
  ];
}

function showStatus() {
  const load = () => get(["status"], { details: false });
  panel.watch({ load, render, refusal: "Only administrators can see the backlog and the workers." });
}

export function startHealth() {
  const whileOpen = (parts, show) => follow(["tab", ...parts], () => view().tab === "health" && show(view()));
  startRejected();
  whileOpen([], showStatus);
  whileOpen(["tenant"], showTenants);
  whileOpen(["timezone"], showQueries);
  whileOpen(["timezone", "rejected", "page"], showRejected);
}
