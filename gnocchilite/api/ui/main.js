// Start the page, switch between its two views, and say who is signed in and whether the API answers.

import { follow, linkTo } from "./address.js";
import { abandonRequests, get, nextSuccess } from "./api.js";
import { byId, html } from "./dom.js";
import { startFinder } from "./finder.js";
import { startHealth } from "./health.js";
import { startViewer } from "./viewer.js";
import { startZone } from "./zone.js";

const PULSE_MS = 3000;
const PATIENCE_MS = 5000;

const outage = byId("outage");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The browser may ask for a password at each try, so each waits twice as long as the one before.
function awaitSignIn(refusals) {
  const button = html("button", {}, "Sign in");
  outage.append(" ", button);
  const pressed = new Promise((resolve) => button.addEventListener("click", resolve));
  return Promise.race([pressed, nextSuccess(), pause(PULSE_MS * 2 ** Math.min(refusals, 10))]);
}

async function pulse(refusals = 0) {
  try {
    const { creator, scope } = await get(["whoami"], {}, { timeoutMs: PATIENCE_MS });
    byId("caller").textContent = `Signed in as ${creator}${scope ? `, by a ${scope} token` : ""}`;
    outage.hidden = true;
  } catch (error) {
    const isSignedOut = error.status === 401;
    outage.textContent = `${error.message} What is shown may be out of date${isSignedOut ? "" : "; the page keeps trying"}.`;
    // Only at the second miss in a row: the first may have waited behind this page's own slow queries.
    if (!outage.hidden && !error.status) abandonRequests();
    outage.hidden = false;
    if (isSignedOut) return void awaitSignIn(refusals).then(() => pulse(refusals + 1));
  }
  setTimeout(pulse, PULSE_MS);
}

function showTab({ tab }) {
  const isHealth = tab === "health";
  [byId("explore").hidden, byId("health").hidden] = [isHealth, !isHealth];
  [byId("to-explore").ariaCurrent, byId("to-health").ariaCurrent] = [!isHealth, isHealth];
}

linkTo(byId("to-explore"), { tab: "" });
linkTo(byId("to-health"), { tab: "health" });
follow(["tab"], showTab);
startZone();
startHealth();
startViewer();
startFinder();
pulse();
