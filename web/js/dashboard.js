// Turns the answers of /metrics into plots and a table.

import { Chart } from "./chart.js";
import { byId, h, setChildren } from "./dom.js";
import { bytes, count, duration, number, percent } from "./format.js";

const charts = {
  speed: new Chart({ title: "Tokens a second", series: ["generated"], format: number, least: 10 }),
  firstToken: new Chart({
    title: "Time to first token",
    series: ["for a request"],
    format: duration,
    least: 0.01,
    dots: true,
    empty: "No recent request",
  }),
  queue: new Chart({ title: "Queue", series: ["running", "waiting"], format: number, least: 2 }),
  memory: new Chart({ title: "Memory", series: ["active", "cached"], format: bytes, least: 1e6 }),
  cache: new Chart({
    title: "Cache hits",
    series: ["of prompt tokens"],
    format: percent,
    dots: true,
    empty: "No recent prompt",
  }),
  drafts: new Chart({
    title: "Draft acceptance",
    series: ["of drafted tokens"],
    format: percent,
    dots: true,
    empty: "No recent drafts",
  }),
};

const COLUMNS = {
  Time: (request) => new Date(1000 * request.timestamp_unix).toLocaleTimeString(),
  Route: (request) => request.endpoint,
  Model: (request) => request.model,
  Prompt: (request) => number(request.prompt_tokens),
  Cached: (request) => number(request.cached_tokens),
  Generated: (request) => number(request.generated_tokens),
  "First token": (request) => duration(request.ttft_s),
  "Tokens/s": (request) => number(request.decode_tok_s),
  End: (request) => request.finish_reason,
};

const clock = () => Date.now() / 1000;
let latest;
let listedUpTo;

export function recordMetrics(metrics) {
  const now = clock();
  const { server, summary, recent } = metrics;
  charts.queue.add(now, server.running, server.request_queue_depth);
  charts.memory.add(now, server.memory.active_bytes, server.memory.cached_bytes);
  if (latest) {
    // The counters start again with the server, or when a model is unloaded.
    const growth = (name) => Math.max(0, server.engine[name] - latest.server.engine[name]);
    const seconds = summary.uptime_s - latest.summary.uptime_s;
    const prompted = growth("cached_tokens") + growth("prompt_tokens");
    if (seconds > 0) charts.speed.add(now, growth("generated_tokens") / seconds);
    if (prompted > 0) charts.cache.add(now, growth("cached_tokens") / prompted);
    if (growth("draft_n") > 0) charts.drafts.add(now, growth("draft_n_accepted") / growth("draft_n"));
    const seenUpTo = latest.latest?.timestamp_unix ?? 0;
    for (const request of recent) {
      if (request.timestamp_unix > seenUpTo && request.generated_tokens > 0)
        charts.firstToken.add(now, request.ttft_s);
    }
  }
  latest = metrics;
  if (!byId("dashboard").hidden) drawDashboard();
}

export function drawDashboard() {
  for (const chart of Object.values(charts)) chart.draw(clock());
  if (!latest) return;
  const { server, summary, recent } = latest;
  byId("summary").textContent = [
    server.loaded_models.join(", ") || "No model loaded",
    `up for ${duration(summary.uptime_s)}`,
    `${count(summary.requests_completed, "request")} answered`,
    `${number(summary.requests_failed)} failed or stopped`,
    `memory limit ${bytes(server.memory.memory_limit)}`,
  ].join(" · ");

  if (listedUpTo === summary.requests_completed) return;
  listedUpTo = summary.requests_completed;
  const row = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  const rows = recent.toReversed().map((request) =>
    row(
      "td",
      Object.values(COLUMNS).map((read) => read(request)),
    ),
  );
  setChildren(byId("requests"), h("thead", {}, row("th", Object.keys(COLUMNS))), h("tbody", {}, rows));
}

setChildren(
  byId("charts"),
  Object.values(charts).map((chart) => chart.element),
);
