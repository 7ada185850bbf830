// Charts, made of elements so that they follow the page's width and colours.

import { el, link, set, sized } from "./dom.js";

/**
 * A round number from which about `ticks` equal steps reach `most`.
 * @type {(most: number, ticks: number) => number}
 */
export function roundStep(most, ticks) {
  const least = most / ticks || 1;
  const decade = 10 ** Math.floor(Math.log10(least));
  return ([1, 2, 5].find((step) => step * decade >= least) ?? 10) * decade;
}

/** @type {(name: string, columns: Column[], format: (value: number) => string, labels?: number) => HTMLElement} */
export function columnChart(name, columns, format, labels = 7) {
  const heightOf = (/** @type {Column} */ column) => Math.max(0, ...column.layers.map(([, value]) => value));
  const most = columns.reduce((tallest, column) => Math.max(tallest, heightOf(column)), 0);
  const step = Math.max(1, roundStep(most, 4));
  const top = Math.max(1, Math.ceil(most / step)) * step;
  const grid = Array.from({ length: top / step + 1 }, (_, line) =>
    sized(el("div", "gridline", el("span", "", format(line * step))), { at: (line * step) / top }),
  );
  const every = Math.max(1, roundStep(columns.length, labels));
  // Steps count from 1, and their labels still fall on round numbers.
  const first = Number(columns[0]?.label === "1");
  const bars = columns.map((column, position) => {
    const layers = column.layers.filter(([, value]) => value > 0);
    const parts = [
      layers.map(([tone, value]) => sized(el("i", tone), { size: value / top })),
      column.mark && sized(el("b", `mark ${column.mark}`), { size: heightOf(column) / top }),
      (position + first) % every === 0 && el("span", "", column.label),
    ];
    // The waterfall has the same links, so these stay out of the keyboard's way.
    const classes = column.troubled ? "column troubled" : "column";
    const bar = column.href ? set(link(classes, column.href, parts), { tabindex: "-1" }) : el("div", classes, parts);
    return set(bar, { title: column.title });
  });
  const chart = el("div", `chart ${columns.length > 120 ? "dense" : ""}`, grid, el("div", "columns", bars));
  return set(chart, { role: "img", "aria-label": name });
}

/** @param {([tone: string, name: string] | false)[]} keys */
export const legend = (...keys) =>
  el(
    "span",
    "legend",
    keys.map((key) => key && el("span", "", el("i", key[0]), key[1])),
  );

/** @type {(name: Child, share: number, tone: string, value: string, note: string) => HTMLElement} */
export const meter = (name, share, tone, value, note) =>
  el(
    "li",
    "meter",
    el("span", "name", name),
    el("span", "track", share > 0 && sized(el("i", tone), { size: share })),
    el("span", "value", value),
    el("span", "note", note),
  );
