// The list of runs, to sort and filter.

import { addressOf, index } from "./data.js";
import { button, chip, el, fill, link, set } from "./dom.js";
import { clock, count, counted, duration, toneOf, usd } from "./format.js";

const PAGE = 100;

/** @type {{name: string, key: (run: Run) => number | string, cell: (run: Run) => Child, classes?: string}[]} */
const COLUMNS = [
  { name: "Trace", key: (run) => run.id, cell: (run) => link("mono", addressOf(run), run.id.slice(0, 8)) },
  { name: "Start (UTC)", key: (run) => run.start_ms, cell: (run) => clock(run.start_ms), classes: "dim" },
  { name: "Agent", key: (run) => run.agent, cell: (run) => run.agent, classes: "clip" },
  { name: "Ended", key: (run) => run.ended, cell: (run) => chip(toneOf(run.ended), run.ended) },
  { name: "Steps", key: (run) => run.steps, cell: (run) => count(run.steps), classes: "number" },
  { name: "Tools", key: (run) => run.tools, cell: (run) => count(run.tools), classes: "number" },
  { name: "Tokens", key: (run) => run.tokens, cell: (run) => count(run.tokens || null), classes: "number" },
  { name: "Cost", key: (run) => run.cost ?? -1, cell: (run) => usd(run.cost), classes: "number" },
  { name: "Time", key: (run) => run.seconds, cell: (run) => duration(run.seconds), classes: "number" },
  { name: "What stands out", key: (run) => run.concern, cell: notesOf, classes: "notes" },
];

/** @type {Record<string, (run: Run) => boolean>} */
const OUTCOMES = {
  All: () => true,
  Failed: (run) => run.concern === 3,
  Unresolved: (run) => run.resolved === false,
  "Anything odd": (run) => run.concern > 0,
};

/** @param {Run} run */
function notesOf(run) {
  const why = run.why.filter((reason) => !/^(baseline|warmup|failed)/.test(reason));
  const notes = run.notes.length > 0 ? run.notes : why;
  return [notes.join(", "), run.detail === null && el("span", "dim", " (steps left out)")];
}

/** @param {Run} run */
const wordsOf = (run) =>
  [run.id, run.agent, run.model, `ended:${run.ended}`, ...run.notes, ...run.why, ...run.words].join("\n").toLowerCase();

export class RunList {
  /** The runs that pass the filters, in the order shown. @type {Run[]} */
  runs = [];
  search = set(el("input"), {
    type: "search",
    "aria-label": "Filter runs",
    placeholder: "Filter by id, agent, tool, tag or note",
  });
  /** @type {(run: Run) => boolean} */
  #inScope = () => true;
  #outcome = "All";
  #sort = COLUMNS[COLUMNS.length - 1];
  #descending = true;
  #body = el("tbody");
  #status = set(el("span", "aside"), { role: "status" });
  #more = button("more", "Show more", () => this.#extend()?.querySelector("a")?.focus());
  #choices = Object.keys(OUTCOMES).map((name) =>
    button("", name, () => {
      this.#outcome = name;
      this.#update();
    }),
  );
  #headings = COLUMNS.map((column) => {
    const sort = button("plain", column.name, () => {
      this.#descending = column === this.#sort ? !this.#descending : typeof column.key(index.runs[0]) === "number";
      this.#sort = column;
      this.#update();
    });
    return set(el("th", column.classes, sort), { scope: "col" });
  });
  element = el(
    "section",
    "card runs",
    el("header", "", el("h2", "", "Runs"), this.search, el("span", "choices", this.#choices), this.#status),
    el("div", "scroll", el("table", "", el("thead", "", el("tr", "", this.#headings)), this.#body)),
    this.#more,
  );

  constructor() {
    this.search.addEventListener("input", () => this.#update());
    this.search.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.runs.length > 0) location.hash = addressOf(this.runs[0]);
    });
    this.#body.addEventListener("click", ({ target }) => {
      const isOnRow = target instanceof Element && !target.closest("a") && !String(getSelection());
      if (isOnRow) target.closest("tr")?.querySelector("a")?.click();
    });
  }

  /** @param {Overview} overview */
  limitTo({ kind, name }) {
    this.#inScope = (run) => kind === "all" || run[kind] === name;
    this.#update();
  }

  /** @param {string} words */
  find(words) {
    this.search.value = words;
    this.#update();
    this.search.focus();
    this.element.scrollIntoView();
  }

  #update() {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (/** @type {string} */ text) => words.every((word) => text.includes(word));
    const { key } = this.#sort;
    const sign = this.#descending ? -1 : 1;
    this.runs = index.runs
      .filter((run) => this.#inScope(run) && OUTCOMES[this.#outcome](run) && (!words.length || matches(wordsOf(run))))
      .sort((a, b) => sign * (Number(key(a) > key(b)) - Number(key(a) < key(b))));
    for (const choice of this.#choices) set(choice, { "aria-pressed": String(choice.textContent === this.#outcome) });
    const order = this.#descending ? "descending" : "ascending";
    this.#headings.forEach((heading, at) =>
      set(heading, { "aria-sort": COLUMNS[at] === this.#sort ? order : undefined }),
    );
    const all = counted(index.runs.length, "run");
    fill(this.#status, this.runs.length === index.runs.length ? all : `${count(this.runs.length)} of ${all}`);
    fill(this.#body);
    this.#extend();
  }

  /** Adds the next rows, and gives the first of them. */
  #extend() {
    const shown = this.#body.rows.length;
    const rowOf = (/** @type {Run} */ run) =>
      el(
        "tr",
        "",
        COLUMNS.map(({ cell, classes }) => el("td", classes, cell(run))),
      );
    const rows = this.runs.slice(shown, shown + PAGE).map(rowOf);
    this.#body.append(...rows);
    this.#more.hidden = this.#body.rows.length >= this.runs.length;
    return rows.at(0);
  }
}
