// Which view is open, the keyboard, and the theme. The address is `#TRACE/STEP`, or empty for the overview.

import { addressOf, index } from "./data.js";
import { byId, el, fill, set } from "./dom.js";
import { clock } from "./format.js";
import { RunList } from "./list.js";
import { overviewOf } from "./overview.js";
import { RunView } from "./run.js";

const list = new RunList();
/** @type {RunView | undefined} */
let view;
/** Where the reader was in the overview, to come back to. @type {{top: number, focus: Element | null}} */
let bookmark = { top: 0, focus: null };

function drawHome() {
  const [body, notices] = [el("div"), el("div", "notices")];
  const options = index.overviews.map(({ kind, name }) =>
    el("option", "", kind === "all" ? "All agents and models" : `${kind}: ${name}`),
  );
  const scope = set(el("select", "", options), { "aria-label": "Agent or model" });
  const draw = () => {
    const overview = index.overviews[scope.selectedIndex];
    const sentences = [...overview.totals.caveats, index.bias, ...index.left_out];
    fill(
      notices,
      sentences.map(
        (sentence) =>
          sentence &&
          el(
            "p",
            "",
            sentence.split("`").map((words, at) => (at % 2 ? el("code", "", words) : words)),
          ),
      ),
    );
    fill(
      body,
      overviewOf(overview, (words) => list.find(words)),
    );
    list.limitTo(overview);
  };
  scope.addEventListener("change", draw);
  draw();
  const starts = index.runs.map((run) => run.start_ms).sort((a, b) => a - b);
  const period = el("span", "dim", `${clock(starts[0])} to ${clock(starts[starts.length - 1])} UTC`);
  const heading = el("div", "scope", el("h1", "", "Overview"), period, options.length > 1 && scope);
  fill(byId("home"), heading, notices, body, list.element);
}

function route() {
  const [id, step] = location.hash.slice(1).split("/");
  const run = id ? index.runs.find((candidate) => candidate.id.startsWith(id)) : undefined;
  const isOther = run !== view?.run;
  if (run && !view) bookmark = { top: scrollY, focus: document.activeElement };
  byId("home").hidden = Boolean(run);
  byId("run").hidden = !run;
  if (isOther) {
    view = run && new RunView(run, list.runs);
    fill(byId("run"), view?.element);
    const focus = view ? view.element.querySelector("h1") : bookmark.focus;
    if (focus instanceof HTMLElement) focus.focus({ preventScroll: true });
  }
  view?.open(Number(step));
  if (isOther) scrollTo(0, view ? 0 : bookmark.top);
  const keys = view
    ? [
        ["j k", "steps"],
        ["t", "next trouble"],
        ["[ ]", "runs"],
        ["Esc", "back"],
      ]
    : [
        ["/", "filter"],
        ["j k", "runs"],
      ];
  fill(
    byId("keys"),
    keys.map(([names, does]) =>
      el(
        "span",
        "",
        names.split(" ").map((name) => el("kbd", "", name)),
        does,
      ),
    ),
  );
}

/** Moves through the steps of the open run, or else through the list. @param {number} by */
function move(by) {
  if (view) {
    if (view.steps[view.step + by - 1]) location.replace(addressOf(view.run, view.step + by));
    return;
  }
  const links = [...list.element.querySelectorAll("a")];
  links[links.findIndex((row) => row === document.activeElement) + by]?.focus();
}

/** @param {string} key */
const follow = (key) => /** @type {HTMLElement | null} */ (document.querySelector(`[data-key="${key}"]`))?.click();

/** @type {Record<string, (() => void) | undefined>} */
const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  t: () =>
    view && location.replace(addressOf(view.run, view.nextTrouble(view.step) ?? view.nextTrouble(0) ?? view.step)),
  "[": () => follow("["),
  "]": () => follow("]"),
  "/": () => list.search.focus(),
  Escape: () => (location.hash = ""),
};

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  const action = KEYS[event.key];
  if (!action || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
});

byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

addEventListener("hashchange", route);
drawHome();
route();
