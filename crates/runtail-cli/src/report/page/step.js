// One step: what it was given, what it chose, what came back, and what changed before the next.

import { addressOf, contextOf, messageOf, textOf } from "./data.js";
import { button, chip, el, fill, link, set } from "./dom.js";
import { count, counted, dotted, duration, percent, usd } from "./format.js";

/** How much of a text shows until the reader asks for the rest. */
const PREVIEW = { lines: 6, characters: 600 };

/** @type {(run: Run, steps: Step[], number: number) => Child} */
export function stepView(run, steps, number) {
  const step = steps[number - 1];
  const context = contextOf(steps, step);
  /** @type {(to: number, label: string, arrow: string) => HTMLElement} */
  const go = (to, label, arrow) =>
    set(link("button", steps[to - 1] && addressOf(run, to), arrow), { "aria-label": label, "data-focus": label });
  const facts = dotted(step.agent, step.model, duration(step.seconds), step.cost !== undefined && usd(step.cost));
  return [
    el(
      "header",
      "",
      el("h2", "", `Step ${number}`, el("span", "dim", ` of ${count(steps.length)}`)),
      el("span", "facts", facts),
      go(number - 1, "Previous step", "←"),
      go(number + 1, "Next step", "→"),
    ),
    el(
      "ol",
      "stages",
      contextStage(step, context),
      offerStage(step),
      choiceStage(step),
      step.calls.length > 0 && stage("tool", "What came back", "", step.calls.map(resultOf)),
      changeStage(step, context),
    ),
  ];
}

/** @type {(tone: string, title: string, facts: string, ...body: Child[]) => HTMLElement} */
const stage = (tone, title, facts, ...body) =>
  el("li", `stage ${tone}`, el("h3", "", title, el("span", "facts", facts)), body);

/** @type {(classes: string, label: Child, text: string) => HTMLElement} */
function textBlock(classes, label, text) {
  const start = text.slice(0, PREVIEW.characters).split("\n", PREVIEW.lines).join("\n");
  if (text.trimEnd().length - start.length < 80) return el("pre", classes, label, text);
  const size = start.includes("\n")
    ? counted(text.trimEnd().split("\n").length, "line")
    : counted(text.length, "character");
  const more = button("plain", `Show all ${size}`, () =>
    set(fill(block, label, text), { tabindex: "-1" }).focus({ preventScroll: true }),
  );
  const block = el("pre", classes, label, `${start.trimEnd()} …`, more);
  return block;
}

/** @param {string} words */
const absent = (words) => el("p", "dim", words);

/** @type {(step: Step, context: MessageId[]) => HTMLElement} */
function contextStage({ usage, context_len, bytes, window, caveat, opening_decisions }, context) {
  const { input, cache_read } = usage;
  const facts = dotted(
    context_len !== undefined && counted(context_len, "message"),
    input !== undefined ? counted(input, "token") : bytes !== undefined && counted(bytes, "byte"),
    Boolean(cache_read) && `${count(cache_read)} cached`,
    input && window && input * 2 >= window ? `${percent(input / window)} of the window` : false,
  );
  return stage(
    "",
    "Context",
    facts,
    opening_decisions.map(decisionOf),
    caveat ? el("p", "odd", caveat) : context.length === 0 && absent("Messages were not recorded."),
    messageList(
      "",
      context.map((id, position) => [String(position + 1), id]),
    ),
  );
}

/** @param {Step} step */
function offerStage({ offered, calls }) {
  const names = textOf(offered).split("\n").filter(Boolean);
  const chips = names.map((name) => chip(calls.some((call) => call.name === name) ? "mono tool" : "mono", name));
  return stage("", "Tools on offer", "", names.length > 0 ? el("p", "chips", chips) : absent("None were recorded."));
}

/** @param {Step} step */
function choiceStage({ usage, finish, odd_finish, failed, error, said, calls }) {
  const facts = dotted(usage.output !== undefined && counted(usage.output, "token"), finish);
  const asked = calls.map((call) =>
    textBlock("", el("b", "tool", `${call.name} `), call.arguments === undefined ? "" : textOf(call.arguments)),
  );
  return stage(
    failed ? "bad" : "model",
    "The model chose",
    facts,
    failed && textBlock("bad", "The call failed: ", error === undefined ? "no cause was recorded" : textOf(error)),
    odd_finish && el("p", "alert odd", `The reply did not end normally: its finish reason is ${finish}.`),
    said.map(([kind, text]) => textBlock("prose", kindOf(kind), textOf(text))),
    asked,
    !failed && said.length + calls.length === 0 && absent("The reply was not recorded."),
  );
}

/** @param {Call} call */
function resultOf({ name, seconds, failed, notes, error, result }) {
  const took = seconds !== undefined && el("span", "dim", duration(seconds));
  return [
    el(
      "p",
      "chips",
      el("b", "mono", name),
      took,
      failed && chip("bad", "failed"),
      notes.map((note) => chip("odd", note)),
    ),
    error !== undefined && textBlock("bad", null, textOf(error)),
    result !== undefined && textBlock("result", null, textOf(result) || "(empty)"),
  ];
}

/** @type {(step: Step, context: MessageId[]) => HTMLElement} */
function changeStage({ change, decisions }, context) {
  if (!change) return stage("", "Afterwards", "", decisions.map(decisionOf), absent("No step continues this one."));
  return stage(
    change.vanished ? "bad" : decisions.length > 0 ? "decision" : "",
    `Before step ${change.next}`,
    dotted(...change.notes),
    decisions.map(decisionOf),
    change.vanished && el("p", "alert bad", change.vanished),
    messageList(
      "removed",
      change.removed.map((position) => [`− ${position + 1}`, context[position]]),
    ),
    messageList(
      "added",
      change.added.map((id) => ["+", id]),
    ),
  );
}

/** @param {Decision} decision */
const decisionOf = ([kind, details]) => el("p", "alert decision", el("b", "", `◆ ${kind}`), ` ${details}`);

/** @param {Part[0]} kind */
const kindOf = (kind) => kind && el("b", "dim", `${kind} `);

/**
 * A line for each message, with the middle of a long list folded away.
 * @type {(tone: string, messages: [mark: string, id: MessageId][]) => Child}
 */
function messageList(tone, messages) {
  if (messages.length <= 5) return messages.length > 0 && el("div", `messages ${tone}`, messages.map(messageLine));
  const middle = messages.slice(2, -2);
  const unfold = button("plain fold", `${count(middle.length)} more messages`, () => {
    const lines = middle.map(messageLine);
    unfold.replaceWith(el("div", "", lines));
    lines[0].querySelector("summary")?.focus();
  });
  return el(
    "div",
    `messages ${tone}`,
    messages.slice(0, 2).map(messageLine),
    unfold,
    messages.slice(-2).map(messageLine),
  );
}

/** @param {[mark: string, id: MessageId]} message */
function messageLine([mark, id]) {
  const [role, parts] = messageOf(id);
  const start = parts.map(([kind, text]) => `${kind ?? ""} ${textOf(text).slice(0, 160)}`).join(" ");
  const summary = el("summary", "", el("span", "place", mark), el("span", "role", role), el("span", "clip", start));
  const line = el("details", "", summary);
  const open = () => line.append(...parts.map(([kind, text]) => el("pre", "", kindOf(kind), textOf(text))));
  line.addEventListener("toggle", open, { once: true });
  return line;
}
