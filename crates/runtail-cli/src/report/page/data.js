// The page's data. Only the index is parsed before a run is opened.

import { byId } from "./dom.js";

/** @param {string} id */
const block = (id) => JSON.parse(byId(id).textContent ?? "");

/** @type {Index} */
export const index = block("index");

/** @type {Pool | undefined} */
let pool;
/** @type {() => Pool} */
const pooled = () => (pool ??= block("pool"));

/** @param {TextId} id */
export const textOf = (id) => pooled().texts[id];

/** @param {MessageId} id */
export const messageOf = (id) => pooled().messages[id];

/** @type {(run: Run) => Detail | null} */
export const detailOf = (run) => (run.detail === null ? null : block(`detail-${run.detail}`));

/** @type {(steps: Step[], step: Step) => MessageId[]} */
export function contextOf(steps, step) {
  const pieces = [step.rest];
  let wanted = step.shared;
  while (wanted > 0 && step.previous !== undefined) {
    step = steps[step.previous];
    if (wanted > step.shared) pieces.push(step.rest.slice(0, wanted - step.shared));
    wanted = Math.min(wanted, step.shared);
  }
  return pieces.reverse().flat();
}

/** @type {(run: Run, step?: number) => string} */
export const addressOf = (run, step) => `#${run.id}${step ? `/${step}` : ""}`;
