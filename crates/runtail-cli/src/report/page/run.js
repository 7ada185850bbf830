// One run: its totals, its context by step, its waterfall, and the step that is open.

import { columnChart, legend } from "./chart.js";
import { addressOf, detailOf } from "./data.js";
import { card, chip, el, fill, link, set, tile } from "./dom.js";
import { clock, compact, count, counted, dotted, duration, toneOf, usd } from "./format.js";
import { stepView } from "./step.js";
import { Waterfall } from "./waterfall.js";

const MAX_COLUMNS = 400;

export class RunView {
  /** The number of the open step, or 0 if there is none. */
  step = 0;
  #panel = set(el("section", "card step"), { "aria-label": "The open step" });
  /** @type {Waterfall | null} */
  #waterfall;

  /** @param {Run} run @param {Run[]} others The list that it was opened from. */
  constructor(run, others) {
    this.run = run;
    const detail = detailOf(run);
    this.steps = detail?.steps ?? [];
    this.#waterfall = detail && new Waterfall(run, detail);
    const left = el("div", "stack", contextPlot(run, this.steps), this.#waterfall?.element);
    const command = el("code", "", `runtail show ${run.id} FILE`);
    const missing = el(
      "p",
      "card empty",
      "This run's steps were left out to keep the page small. See them with ",
      command,
    );
    this.element = el("div", "", headingOf(run, others), detail ? el("div", "split", left, this.#panel) : missing);
  }

  /** Opens a step, or else the first at which something went wrong. @param {number} number */
  open(number) {
    if (this.steps.length === 0) {
      fill(this.#panel, el("p", "empty", "This run has no model calls."));
      return;
    }
    const isFirst = this.step === 0;
    this.step = this.steps[number - 1] ? number : (this.nextTrouble(0) ?? 1);
    this.#waterfall?.reveal(this.step);
    const focused = document.activeElement?.getAttribute("data-focus");
    fill(this.#panel, stepView(this.run, this.steps, this.step));
    /** @type {HTMLElement | null} */ (this.#panel.querySelector(`[data-focus="${focused}"]`))?.focus();
    for (const old of this.element.querySelectorAll("[aria-current]")) old.removeAttribute("aria-current");
    const current = this.element.querySelectorAll(`.stack a[href="${addressOf(this.run, this.step)}"]`);
    for (const element of current) set(element, { "aria-current": "step" });
    this.element.querySelector(".line[aria-current]")?.scrollIntoView({ block: isFirst ? "center" : "nearest" });
  }

  /** The number of the first step after this one at which something went wrong. @param {number} after */
  nextTrouble(after) {
    return this.steps.findIndex((step, at) => at >= after && isTroubled(step)) + 1 || undefined;
  }
}

/** @param {Step} step */
const isTroubled = ({ failed, odd_finish, change, calls }) =>
  Boolean(failed || odd_finish || change?.vanished) || calls.some((call) => call.failed || call.notes.length > 0);

/** @type {(run: Run, others: Run[]) => HTMLElement} */
function headingOf(run, others) {
  const at = others.indexOf(run);
  /** @type {(other: Run | undefined, label: string, key: string) => HTMLElement} */
  const go = (other, label, key) => set(link("button", other && addressOf(other), label), { "data-key": key });
  const title = set(el("h1", "", run.agent), { tabindex: "-1" });
  return el(
    "div",
    "heading",
    el(
      "nav",
      "",
      link("", "#", "← All runs"),
      el("span", "mono dim", run.id),
      el("span", "dim", `${clock(run.start_ms)} UTC`),
      go(others[at - 1], "Previous run", "["),
      go(others[at + 1], "Next run", "]"),
    ),
    el(
      "div",
      "about",
      el(
        "div",
        "chips",
        title,
        chip(toneOf(run.ended), run.ended),
        run.resolved && chip("good", "resolved"),
        run.notes.map((note) => chip("odd", note)),
      ),
      run.why.length > 0 && el("p", "dim", dotted("Kept", ...run.why)),
    ),
    el(
      "dl",
      "totals",
      tile("Steps", count(run.steps)),
      tile("Tool calls", count(run.tools)),
      tile("Tokens", count(run.tokens || null)),
      tile("Cost", usd(run.cost)),
      tile("Time", duration(run.seconds)),
    ),
  );
}

/** @type {(run: Run, steps: Step[]) => Child} */
function contextPlot(run, steps) {
  const inTokens = steps.some((step) => step.usage.input);
  const sizeOf = (/** @type {Step} */ step) => (inTokens ? step.usage.input : step.bytes) ?? 0;
  if (!steps.some(sizeOf)) return null;
  const unit = inTokens ? "token" : "byte";
  const all = steps.map((step, at) => {
    const tone = step.failed ? "bad" : step.delegated ? "agent" : "model";
    const decisions = [...step.opening_decisions, ...step.decisions].map(([kind]) => kind);
    const size = sizeOf(step);
    return /** @type {Column} */ ({
      layers: [
        [tone, size],
        [`${tone} faint`, Math.min(size, step.usage.cache_read ?? 0)],
      ],
      label: String(at + 1),
      title: dotted(
        `Step ${at + 1}`,
        step.failed ? "failed" : counted(size, unit),
        ...decisions,
        step.change?.vanished,
      ),
      href: addressOf(run, at + 1),
      troubled: isTroubled(step),
      mark: step.change?.vanished ? "vanished" : decisions.length > 0 ? "decision" : undefined,
    });
  });
  // In a very long run a column stands for several steps, and shows one with a mark if there is one.
  const each = Math.ceil(all.length / MAX_COLUMNS);
  const columns = Array.from({ length: Math.ceil(all.length / each) }, (_, at) => {
    const group = all.slice(at * each, (at + 1) * each);
    const marked = group.find((column) => column.mark === "vanished") ?? group.find((column) => column.mark);
    return marked ?? group.find((column) => column.troubled) ?? group[0];
  });
  const key = legend(
    steps.some((step) => step.usage.cache_read) && ["model faint", "cached"],
    steps.some((step) => step.delegated) && ["agent", "subagent"],
    all.some((column) => column.troubled) && ["odd", "trouble"],
    all.some((column) => column.mark === "decision") && ["mark decision", "harness decision"],
    all.some((column) => column.mark === "vanished") && ["mark vanished", "context vanished"],
  );
  const title = `Context by step, in ${unit}s`;
  return card("plot", title, key, columnChart(title, columns, compact, 20));
}
