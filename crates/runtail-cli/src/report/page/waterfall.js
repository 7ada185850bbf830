// A run's spans against time.

import { roundStep } from "./chart.js";
import { addressOf, textOf } from "./data.js";
import { button, el, fill, link, set, sized } from "./dom.js";
import { counted, dotted, duration, tick } from "./format.js";

/** How many lines are drawn at a time. */
const LINES = 1000;

export class Waterfall {
  /** The lines that are drawn. */
  #from = 0;
  #to = 0;
  #body = el("div");
  #earlier = button("more", "Show earlier", () => this.#draw(this.#from - LINES, this.#to));
  #later = button("more", "Show more", () => this.#draw(this.#from, this.#to + LINES));

  /** @param {Run} run @param {Detail} detail */
  constructor(run, { lines, hidden_spans }) {
    this.run = run;
    this.lines = lines;
    this.total = run.seconds || 1;
    const step = roundStep(this.total, 4);
    const ticks = Array.from({ length: Math.ceil((this.total * 0.92) / step) }, (_, at) =>
      sized(el("span", "", tick(at * step)), { at: (at * step) / this.total }),
    );
    const title = el("span", "label", el("h2", "", "Waterfall"));
    const axis = el("div", "line axis", title, el("span", "lane", ticks), el("span"));
    const hidden = `and ${counted(hidden_spans, "span")} with no call, decision or error below`;
    const rows = el(
      "div",
      "scroll",
      this.#earlier,
      this.#body,
      this.#later,
      hidden_spans > 0 && el("footer", "", hidden),
    );
    this.element = el("section", "card waterfall", axis, rows);
    this.#draw(0, LINES);
  }

  /** Draws the lines around a step, unless they are drawn. @param {number} step */
  reveal(step) {
    const at = this.lines.findIndex((line) => line.step === step);
    if (at < this.#from || at >= this.#to) this.#draw(at - LINES / 2, at + LINES / 2);
  }

  /** @param {number} from @param {number} to */
  #draw(from, to) {
    [this.#from, this.#to] = [Math.max(0, from), to];
    const rows = this.lines.slice(this.#from, to).map((line) => lineOf(this.run, line, this.total));
    fill(this.#body, rows);
    this.#earlier.hidden = from <= 0;
    this.#later.hidden = to >= this.lines.length;
  }
}

/** @type {(run: Run, line: Line, total: number) => HTMLElement} */
function lineOf(run, { kind, step, label, arguments: given, depth, at, seconds, failed, notes }, total) {
  const shown = notes.filter(([tone]) => tone || kind === "decision");
  const isBad = failed || notes.some(([tone]) => tone === "bad");
  const tone = kind === "agent" || !isBad ? (kind === "step" ? "model" : kind) : "bad";
  const bar = sized(el("i", kind === "decision" ? "mark decision" : tone), {
    at: at / total,
    size: (seconds ?? 0) / total,
  });
  const words = [
    el("span", "what", label),
    shown.map(([noteTone, text]) => el("small", noteTone || "dim", text)),
    given !== undefined && el("small", "dim", textOf(given).slice(0, 200)),
  ];
  const cells = [
    sized(el("span", "label clip", words), { depth: Math.min(depth, 12) }),
    el("span", "lane", bar),
    el("span", "took", seconds !== undefined && duration(seconds)),
  ];
  const classes = `line of-${kind} ${tone === "bad" ? tone : ""}`;
  const row = step ? link(classes, addressOf(run, step), cells) : el("div", classes, cells);
  return set(row, { title: dotted(label, ...notes.map(([, text]) => text)) });
}
