// What the runs add up to.

import { columnChart, legend, meter } from "./chart.js";
import { button, card, el, tile } from "./dom.js";
import { compact, count, counted, duration, percent, toneOf, usd } from "./format.js";

const MAX_TOOLS = 6;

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
      histogram("Time per run", times, distributions.duration_s, duration),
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
      ? tile("Cost per run", usd(figures.cost_per_run), `${usd(figures.cost_total)} in all`)
      : tile("Cost per resolved task", usd(figures.cost_per_resolved), `${about}${usd(figures.cost_total)} in all`),
  );
}

/** @param {string} why */
const nothing = (why) => el("p", "empty", why);

/** @type {(title: string, data: Histogram, spread: Spread, format: (value: Maybe) => string, isWhole?: boolean) => HTMLElement} */
function histogram(title, { width, bins }, spread, format, isWhole = false) {
  if (bins.length === 0) return card("", title, "", nothing("The traces do not say."));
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
      button("plain", ending, () => search(ending)),
      share,
      toneOf(ending),
      percent(share),
      count(runs),
    );
  });
  const truncated = el("span", "", "a reply cut short in ", el("b", "", percent(figures.truncated_rate)));
  const repeats = el("span", "", "a call repeated in ", el("b", "", percent(figures.repeat_rate)));
  return card("", "How runs ended", "", el("ul", "meters", rows), el("footer", "", truncated, repeats));
}

/** @type {(totals: Totals, search: (words: string) => void) => HTMLElement} */
function toolErrors({ tools }, search) {
  const all = Object.entries(tools).sort(([, a], [, b]) => b.errors - a.errors || b.calls - a.calls);
  if (all.length === 0) return card("", "Error rate by tool", "", nothing("No tool was called."));
  const shown = all.slice(0, MAX_TOOLS);
  const worst = Math.max(...shown.map(([, tool]) => tool.errors / tool.calls));
  const rows = shown.map(([name, { calls, errors }]) => {
    const rate = errors / calls;
    const label = button("plain", name, () => search(name));
    return meter(label, rate / worst || 0, "bad", percent(rate), `of ${compact(Math.round(calls))}`);
  });
  const rest = all.length - shown.length;
  const footer = rest > 0 && el("footer", "", `and ${counted(rest, "tool")} with no more errors than these`);
  return card("", "Error rate by tool", "", el("ul", "meters", rows), footer);
}

/** @type {(bySteps: Overview["context_by_step"], growth: Spread) => HTMLElement} */
function contextGrowth(bySteps, growth) {
  const title = "Context by step, in tokens";
  if (bySteps.length === 0) return card("", title, "", nothing("The traces have no token counts."));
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
