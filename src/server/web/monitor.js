// The live picture of the engine, from /status. Its counts are since the start, so rates come from differences.

import { fetchStatus } from "./api.js";
import { byId, element, setText } from "./dom.js";
import { bytes, count, duration, percent, speed } from "./format.js";

const POLL_MS = 1000;
const CHART_POINTS = 60;
const RECENT_POINTS = 5;

/** @type {{seconds: number, status: any}[]} */
let samples = [];

// Each row is a name, a value and perhaps the tint of its part of a bar.
function showFacts(id, rows) {
  const cells = rows.flatMap(([name, value, tint]) => [
    element("dt", {}, tint ? element("span", { className: `swatch tint-${tint}` }) : "", name),
    element("dd", {}, value),
  ]);
  if (cells.map((cell) => cell.textContent).join("") !== byId(id).textContent) byId(id).replaceChildren(...cells);
}

function showBar(id, parts, whole) {
  const pieces = parts.map(([tint, amount]) => {
    const piece = element("span", { className: `tint-${tint}` });
    piece.style.width = `${whole > 0 ? (100 * amount) / whole : 0}%`;
    return piece;
  });
  byId(id).replaceChildren(...pieces);
}

function showChart(id, values) {
  const highest = Math.max(...values, Number.MIN_VALUE);
  const padded = [...Array(CHART_POINTS - values.length).fill(0), ...values];
  const points = padded.map((value, x) => `${x},${(1 - value / highest).toFixed(3)}`).join(" ");
  const chart = byId(id);
  chart.setAttribute("viewBox", `0 0 ${CHART_POINTS - 1} 1`);
  chart.querySelector("polyline").setAttribute("points", points);
  chart.querySelector("polygon").setAttribute("points", `0,1 ${points} ${CHART_POINTS - 1},1`);
}

// For each pair of neighbouring samples, the growth of one count over that of another.
function rates(amount, time) {
  return samples.slice(1).map((sample, index) => {
    const elapsed = time(sample) - time(samples[index]);
    return elapsed > 0 ? (amount(sample) - amount(samples[index])) / elapsed : 0;
  });
}

function showSpeed({ metrics }) {
  const series = rates(({ status }) => status.metrics.generated_tokens, ({ status }) => status.metrics.decode_seconds);
  setText(byId("speed"), speed(series.filter(Boolean).pop() ?? metrics.decode_tokens_per_second));
  showChart("speed-chart", series);
  showFacts("speed-facts", [
    ["Writing, mean", speed(metrics.decode_tokens_per_second)],
    ["Reading, mean", speed(metrics.prefill_tokens_per_second)],
    ["First token, median", metrics.ttft_ms.samples ? duration(metrics.ttft_ms.p50 / 1000) : "–"],
  ]);
}

function showMemory({ model, cache, memory_plan: plan, memory_actual: actual }) {
  const budget = model.on_gpu ? plan.gpu_budget_bytes : plan.budget_bytes;
  const parts = [
    ["Dense weights", plan.dense_bytes, "dense"],
    ["Expert cache", plan.expert_cache_bytes, "experts"],
    ["Conversations", plan.sequences_bytes, "sequences"],
    ["Workspace", plan.workspace_bytes, "workspace"],
    ...(model.on_gpu ? [] : [["Prefix cache", cache.memory_limit_bytes, "prefixes"]]),
  ];
  const planned = parts.reduce((sum, [, amount]) => sum + amount, 0);
  setText(byId("memory"), `${bytes(actual.current_bytes)} of RAM`);
  showBar("memory-bar", parts.map(([, amount, tint]) => [tint, amount]), Math.max(budget, planned));
  showFacts("memory-facts", [
    ...parts.map(([name, amount, tint]) => [name, bytes(amount), tint]),
    [model.on_gpu ? "GPU budget" : "Budget", bytes(budget), "rest"],
    ["Peak RAM", bytes(actual.peak_bytes)],
  ]);
}

function showExperts({ experts }) {
  const before = samples[Math.max(0, samples.length - 1 - RECENT_POINTS)].status.experts;
  const [hits, misses] = [experts.hits - before.hits, experts.misses - before.misses];
  const overall = percent(experts.hits, experts.hits + experts.misses);
  const held = Math.min(experts.slots, experts.total);
  const shown = hits + misses > 0 ? percent(hits, hits + misses) : overall;
  setText(byId("experts"), shown === "–" ? shown : `${shown} hits`);
  showBar("expert-bar", [["experts", held]], experts.total);
  showFacts("expert-facts", [
    ["Room for", `${count(held)} of ${count(experts.total)}`, "experts"],
    ["Hits since the start", overall],
  ]);
}

function showDisk({ experts }) {
  const series = rates(({ status }) => status.experts.disk_bytes_read, ({ seconds }) => seconds);
  setText(byId("disk"), `${bytes(series[series.length - 1] ?? 0)}/s`);
  showChart("disk-chart", series);
  showFacts("disk-facts", [
    ["Highest in the chart", `${bytes(Math.max(0, ...series))}/s`],
    ["Experts read", bytes(experts.disk_bytes_read)],
  ]);
}

function showReuse({ cache, metrics }) {
  setText(byId("reuse"), percent(cache.reused_tokens, cache.reused_tokens + metrics.prompt_tokens));
  showFacts("reuse-facts", [
    ["Tokens reused", count(cache.reused_tokens)],
    ["State in memory", bytes(cache.memory_bytes)],
    ["State on disk", bytes(cache.disk_bytes)],
  ]);
}

function showActivity(text, isDown) {
  setText(byId("activity"), text);
  byId("activity").classList.toggle("down", isDown);
  byId("engine").classList.toggle("stale", isDown);
}

function show(status) {
  if (samples[0]?.status.instance.id !== status.instance.id) samples = [];
  samples = [...samples.slice(-CHART_POINTS), { seconds: performance.now() / 1000, status }];
  const { queued, prefilling, decoding } = status.scheduler;
  const work = decoding ? "Writing" : prefilling ? "Reading" : "Ready";
  showActivity(queued ? `${work}, ${queued} waiting` : work, false);
  setText(byId("model"), status.model.name);
  byId("model").title = `${status.model.device}, ${count(status.model.context)} tokens of context`;
  byId("thinking-switch").hidden = !status.model.can_think;
  byId("attach").hidden = !status.model.can_see;
  for (const showPart of [showSpeed, showMemory, showExperts, showDisk, showReuse]) showPart(status);
}

// Only the first poll asks for a key, so that a dismissed dialog stays away until a message needs it.
export async function watchEngine() {
  for (let isFirst = true; ; isFirst = false) {
    try {
      if (isFirst || !document.hidden) show(await fetchStatus(isFirst));
    } catch (error) {
      showActivity(error.status === 401 ? "Needs an API key" : error.status ? error.message : "Not connected", true);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
