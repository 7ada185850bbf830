// What the runs add up to.

import { columnChart, legend, meter } from "./chart.js";
import { button, card, el, fill, tile } from "./dom.js";
import { compact, count, counted, percent, tick, toneOf, usd } from "./format.js";

const MAX_TOOLS = 6;
/** What can happen in a run however it ends: its name, the words that find it, and its figure. */
const SIGNS = [
  ["a call repeated", "repeat", "repeat_rate"],
  ["a loop", "loop on", "loop_rate"],
  ["a reply cut short", "truncated", "truncated_rate"],
];

/** @type {(overview: Overview, search: (words: string) => void) => Child} */
export function overviewOf({ totals, steps, cost, duration: times, context_by_step }, search) {
  const { distributions } = totals;
  return [
    tilesOf(totals),
    el(
      "div",
      "charts",
      histogram("Steps per run", steps, distributions.steps, count, true),
      endings(totals, search),
      toolErrors(totals, search),
      contextGrowth(context_by_step, distributions.context_growth),
      histogram("Cost per run", cost, distributions.cost_usd, usd),
      histogram("Time per run", times, distributions.duration_s, tick),
    ),
  ];
}

/** @param {Totals} totals */
function tilesOf({ figures, estimated, recorded_runs }) {
  const about = estimated ? "≈ " : "";
  const runs = figures.runs ?? 0;
  const failures = figures.failure_rate ?? 0;
  const hasOutcomes = figures.resolved_rate !== null;
  return el(
    "dl",
    "tiles",
    tile("Runs", about + count(runs), estimated ? `estimated from ${count(recorded_runs)} kept` : "as recorded"),
    tile("Failed", percent(figures.failure_rate), counted(failures * runs, "run"), failures > 0 ? "bad" : ""),
    tile("Resolved", percent(figures.resolved_rate), hasOutcomes ? "of runs that say" : "no run says"),
    tile("Tool errors", percent(figures.tool_error_rate), "of tool calls"),
    tile("Repeated calls", percent(figures.repeated_call_rate), `${percent(figures.loop_rate)} of runs loop`),
    figures.cost_per_resolved === null
      ? tile(
          "Cost per run",
          usd(figures.cost_per_run),
          figures.cost_total === null ? "unknown" : `${about}${usd(figures.cost_total)} in all`,
        )
      : tile("Cost per resolved task", usd(figures.cost_per_resolved), `${about}${usd(figures.cost_total)} in all`),
  );
}

/** @type {(title: string, data: Histogram, spread: Spread, format: (value: Maybe) => string, isWhole?: boolean) => Child} */
function histogram(title, { width, bins }, spread, format, isWhole = false) {
  if (bins.length === 0) return null;
  const columns = bins.map(([all, failed], position) => {
    const from = position * width;
    const to = position === bins.length - 1 ? spread.max : from + width - Number(isWhole);
    const range = to === from ? format(from) : `${format(from)} to ${format(to)}`;
    const isOpen = position === bins.length - 1 && (spread.max ?? 0) >= from + width;
    return /** @type {Column} */ ({
      layers: [
        ["model", all],
        ["bad", failed],
      ],
      label: format(from) + (isOpen ? "+" : ""),
      title: `${range}: ${counted(all, "run")}, ${count(failed)} failed`,
    });
  });
  const quantiles = /** @type {const} */ (["p50", "p95", "p99", "max"]).map((name) =>
    el("span", "", `${name} `, el("b", "", format(spread[name]))),
  );
  const key = legend(["model", "runs"], bins.some(([, failed]) => failed > 0) && ["bad", "failed"]);
  return card("", title, key, columnChart(title, columns, compact, 6), el("footer", "", quantiles));
}

/** @type {(totals: Totals, search: (words: string) => void) => HTMLElement} */
function endings({ terminations, figures }, search) {
  const all = Object.entries(terminations).sort(([, a], [, b]) => b - a);
  const rows = all.map(([ending, runs]) => {
    const share = runs / (figures.runs ?? 1);
    return meter(
      button("plain", ending, () => search(`ended:${ending}`)),
      share,
      toneOf(ending),
      percent(share),
      count(runs),
    );
  });
  const signs = SIGNS.map(([name, words, figure]) => {
    const share = figures[figure] ?? 0;
    const label = button("plain", name, () => search(words));
    return share > 0 && meter(label, share, "odd", percent(share), count(share * (figures.runs ?? 0)));
  });
  const also = signs.some(Boolean) && el("li", "subheading", "On the way");
  return card("", "How runs ended", "", el("ul", "meters", rows, also, signs));
}

/** @type {(totals: Totals, search: (words: string) => void) => Child} */
function toolErrors({ tools }, search) {
  const all = Object.entries(tools).sort(([, a], [, b]) => b.errors - a.errors || b.calls - a.calls);
  if (all.length === 0) return null;
  const rows = all.map(([name, { calls, errors }]) => {
    const rate = errors / calls;
    const label = button("plain", name, () => search(name));
    return meter(label, rate, "bad", percent(rate), `of ${count(calls)}`);
  });
  const list = el("ul", "meters", rows.slice(0, MAX_TOOLS));
  const more = button("plain", `Show all ${count(all.length)} tools`, () => {
    fill(list, rows);
    more.remove();
    rows[MAX_TOOLS].querySelector("button")?.focus();
  });
  return card("", "Error rate by tool", "most errors first", list, all.length > MAX_TOOLS && el("footer", "", more));
}

/** @type {(bySteps: Overview["context_by_step"], growth: Spread) => Child} */
function contextGrowth(bySteps, growth) {
  const title = "Context by step, in tokens";
  if (bySteps.length === 0) return null;
  const columns = bySteps.map(
    ([p50, p95], position) =>
      /** @type {Column} */ ({
        layers: [
          ["model faint", p95],
          ["model", p50],
        ],
        label: String(position + 1),
        title: `Step ${position + 1}: p50 ${count(p50)}, p95 ${count(p95)} tokens`,
      }),
  );
  const footer = el("footer", "", el("span", "", "grows by ", el("b", "", count(growth.mean)), " a step on average"));
  return card(
    "",
    title,
    legend(["model", "p50"], ["model faint", "p95"]),
    columnChart(title, columns, compact),
    footer,
  );
}
