// The live picture of the engine, from /status. Its counts are since the start, so rates come from differences.

import { byId, element, setText } from "../dom.js";
import { bytes, count, duration, percent, speed } from "../format.js";

const CHART_POINTS = 60;
const RECENT_POINTS = 5;

/** @typedef {{seconds: number, status: any}} Sample */
/** @type {Sample[]} */
let samples = [];

/** @type {(used: number, allowed: number) => string} */
const usedOf = (used, allowed) => `${bytes(used)} of ${bytes(allowed)}`;

/** @type {(id: string, rows: [name: string, value: string, tint?: string][]) => void} */
function showFacts(id, rows) {
  const cells = rows.flatMap(([name, value, tint]) => [
    element("dt", {}, tint ? element("span", { className: `swatch tint-${tint}` }) : "", name),
    element("dd", {}, value),
  ]);
  if (cells.map((cell) => cell.textContent).join("") !== byId(id).textContent) byId(id).replaceChildren(...cells);
}

/** @type {(id: string, parts: [tint: string, amount: number][], whole: number) => void} */
function showBar(id, parts, whole) {
  const pieces = parts.map(([tint, amount]) => {
    const piece = element("span", { className: `tint-${tint}` });
    piece.style.width = `${whole > 0 ? (100 * amount) / whole : 0}%`;
    return piece;
  });
  byId(id).replaceChildren(...pieces);
}

/** @type {(id: string, values: number[]) => void} */
function showChart(id, values) {
  const highest = Math.max(...values, Number.MIN_VALUE);
  const padded = [...Array(CHART_POINTS - values.length).fill(0), ...values];
  const points = padded.map((value, x) => `${x},${(1 - value / highest).toFixed(3)}`).join(" ");
  const chart = byId(id);
  chart.setAttribute("viewBox", `0 0 ${CHART_POINTS - 1} 1`);
  chart.querySelector("polyline").setAttribute("points", points);
  chart.querySelector("polygon").setAttribute("points", `0,1 ${points} ${CHART_POINTS - 1},1`);
}

/**
 * For each pair of neighbouring samples, the growth of one count over that of another.
 * @type {(amount: (sample: Sample) => number, time: (sample: Sample) => number) => number[]}
 */
function rates(amount, time) {
  return samples.slice(1).map((sample, index) => {
    const elapsed = time(sample) - time(samples[index]);
    return elapsed > 0 ? (amount(sample) - amount(samples[index])) / elapsed : 0;
  });
}

/** @param {any} status */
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

/** @param {any} status */
function showMemoryUsed({ model, cache, memory_plan: plan, memory_actual: actual }) {
  const place = model?.on_gpu ? ", GPU" : "";
  /** @type {[name: string, value: string, tint?: string][]} */
  const rows = [
    ["RAM now", usedOf(actual.current_bytes, plan.budget_bytes), "used"],
    ["RAM at the peak", bytes(actual.peak_bytes)],
  ];
  // Despite the name `memory_plan`, these are what the model holds now.
  if (model) {
    rows.push(
      [`Dense weights${place}`, bytes(plan.dense_bytes)],
      [`Conversations${place}`, bytes(plan.sequences_bytes)],
      [`Workspace${place}`, bytes(plan.workspace_bytes)],
      ["Prefix cache", bytes(cache.memory_bytes)],
    );
  }
  setText(byId("memory"), bytes(actual.current_bytes));
  showBar("memory-bar", [["used", actual.current_bytes]], Math.max(plan.budget_bytes, actual.current_bytes));
  showFacts("memory-facts", rows);
}

/** @param {any} status */
function showMemoryAllowed({ model, cache, memory_plan: plan }) {
  /** @type {[name: string, amount: number][]} */
  const limits = [
    [model.on_gpu ? "Expert cache, GPU" : "Expert cache", plan.expert_cache_bytes],
    ["Prefix cache", cache.memory_limit_bytes],
  ];
  if (model.on_gpu) limits.unshift(["GPU memory", plan.gpu_budget_bytes]);
  setText(byId("plan"), bytes(plan.budget_bytes));
  showFacts("plan-facts", limits.map(([name, amount]) => [name, `up to ${bytes(amount)}`]));
}

/** @param {any} status */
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

/** @param {any} status */
function showDisk({ experts }) {
  const series = rates(({ status }) => status.experts.disk_bytes_read, ({ seconds }) => seconds);
  setText(byId("disk"), `${bytes(series[series.length - 1] ?? 0)}/s`);
  showChart("disk-chart", series);
  showFacts("disk-facts", [
    ["Highest in the chart", `${bytes(Math.max(0, ...series))}/s`],
    ["Experts read", bytes(experts.disk_bytes_read)],
  ]);
}

/** @param {any} status */
function showReuse({ cache, metrics }) {
  setText(byId("reuse"), percent(cache.reused_tokens, cache.reused_tokens + metrics.prompt_tokens));
  showFacts("reuse-facts", [
    ["Tokens reused", count(cache.reused_tokens)],
    ["RAM used", usedOf(cache.memory_bytes, cache.memory_limit_bytes)],
    ["Disk used", usedOf(cache.disk_bytes, cache.disk_limit_bytes)],
  ]);
}

/** @param {any} status Null if the server did not answer. Its `model` is null while that is not loaded. */
export function showEngine(status) {
  byId("engine").classList.toggle("stale", !status);
  const note = !status ? "The server does not answer." : status.model ? "" : "The model is not loaded.";
  setText(byId("engine-note"), note);
  if (!status) return;
  showMemoryUsed(status);
  for (const section of byId("engine").querySelectorAll(".of-model")) section.hidden = !status.model;
  // Counts start again with each server, and with each load of a model.
  const source = (/** @type {any} */ each) => JSON.stringify([each?.instance.id, each?.model?.name]);
  const last = samples.at(-1)?.status;
  const isSame = source(last) === source(status) && last.requests.submitted <= status.requests.submitted;
  if (!isSame) samples = [];
  if (!status.model) return;
  samples = [...samples.slice(-CHART_POINTS), { seconds: performance.now() / 1000, status }];
  for (const showPart of [showSpeed, showMemoryAllowed, showExperts, showDisk, showReuse]) showPart(status);
}
