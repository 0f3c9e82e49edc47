// Calls to the public API. The browser adds the login with which it fetched the page.

const ROOT = location.origin + location.pathname.replace(/\/+ui$/, "");
const TIMEOUT_MS = 130_000; // longer than the API lets a query run
const BARE_NUMBER = /(?<=,)(?:NaN|-?Infinity)(?=\])/g;
const COSTLY_STATUSES = [422, 499, 504]; // over a limit, cancelled, and given up by a proxy

let underWay = new AbortController();
let success = Promise.withResolvers();

export const nextSuccess = () => success.promise;

// `status` is 0 if no reply came. A request that `isCostly` would burden the server again, and fail again.
export class Failure extends Error {
  constructor(message, status, isCostly = COSTLY_STATUSES.includes(status)) {
    super(message);
    this.status = status;
    this.isCostly = isCostly;
  }

  get mayPass() {
    return !this.isCostly && (this.status === 0 || this.status >= 500);
  }
}

function failureOf(reply, text) {
  if (reply.status === 401) return new Failure("You are no longer signed in.", 401);
  if (reply.status === 403) return new Failure("You do not have access to this. It may be someone else's.", 403);
  let cause = `The server replied ${reply.status} ${reply.statusText}.`;
  try {
    const { description, error, errorType } = JSON.parse(text);
    if (errorType === "timeout") return new Failure(error, reply.status, true);
    cause = description ?? error ?? cause;
  } catch {
    // A proxy's error page is not JSON.
  }
  return new Failure(typeof cause === "string" ? cause : Object.values(cause).join(": "), reply.status);
}

async function request(path, { timeoutMs = TIMEOUT_MS, headers, ...options } = {}) {
  let reply, text;
  try {
    const signal = AbortSignal.any([underWay.signal, AbortSignal.timeout(timeoutMs)]);
    reply = await fetch(ROOT + path, {
      ...options,
      headers: { Accept: "application/json", ...headers },
      cache: "no-store",
      signal,
    });
    text = await reply.text();
  } catch (error) {
    throw new Failure("The API does not answer.", 0, error.name === "TimeoutError");
  }
  if (!reply.ok) throw failureOf(reply, text);
  success.resolve();
  success = Promise.withResolvers();
  return { text, headers: reply.headers };
}

// A browser has few connections to one host, and requests to a hung API would hold them all.
export function abandonRequests() {
  underWay.abort();
  underWay = new AbortController();
}

const v1Path = (segments, query) => `/v1/${segments.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;

export const get = async (segments, query = {}, options = {}) =>
  JSON.parse((await request(v1Path(segments, query), options)).text);

export const remove = (segments) => request(v1Path(segments, {}), { method: "DELETE" });

// A value may be a bare NaN or Infinity, which JSON.parse refuses. It becomes a string.
export async function measures(metricId, query) {
  const { text, headers } = await request(v1Path(["metric", metricId, "measures"], query));
  const hasExpired = /past the retention/.test(headers.get("Warning"));
  return { rows: JSON.parse(text.replace(BARE_NUMBER, '"$&"')), hasExpired };
}

// Gives Prometheus's envelope: `data`, and perhaps `warnings` and `infos`. A parameter may be a list.
export async function prometheus(route, parameters = {}, method = "POST") {
  const form = new URLSearchParams(
    Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, each])),
  );
  const path = `/prometheus/api/v1/${route}`;
  const { text } = await (method === "GET" ? request(`${path}?${form}`) : request(path, { method, body: form }));
  return JSON.parse(text);
}
