// Numbers as people read them. One that is unknown is a dash.

/** @type {(show: (value: number) => string) => (value: Maybe) => string} */
const ifKnown = (show) => (value) => (value === null || value === undefined ? "–" : show(value));

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

export const count = ifKnown(whole.format);
export const compact = ifKnown(short.format);
export const percent = ifKnown((share) => `${(share * 100).toFixed(share > 0 && share < 0.001 ? 2 : 1)}%`);

export const usd = ifKnown((cost) => {
  if (cost >= 1 || cost === 0) return cost >= 1000 || cost === 0 ? `$${count(cost)}` : `$${cost.toFixed(2)}`;
  return `$${cost.toFixed(Math.min(6, 1 - Math.floor(Math.log10(cost))))}`;
});

export const duration = ifKnown((seconds) => {
  /** @type {(large: number, unit: string, small: number, subunit: string) => string} */
  const two = (large, unit, small, subunit) =>
    `${Math.floor(large)}${unit}${String(Math.floor(small)).padStart(2, "0")}${subunit}`;
  if (seconds === 0) return "0s";
  if (seconds < 0.001) return `${Number((seconds * 1e6).toPrecision(2))}µs`;
  if (seconds < 1) return `${Number((seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3))}ms`;
  if (seconds < 60) return `${seconds.toFixed(1)}s`;
  if (seconds < 3600) return two(seconds / 60, "m", seconds % 60, "s");
  return two(seconds / 3600, "h", (seconds / 60) % 60, "m");
});

/** A round time on an axis. @param {Maybe} seconds */
export const tick = (seconds) => duration(seconds).replace(/\.0(?=s)|00[sm]$(?<=[mh]00.)/, "");

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;

/** @param {number} ms */
export const clock = (ms) => new Date(ms).toISOString().slice(0, 19).replace("T", " ");

/** @param {(string | false | undefined)[]} facts */
export const dotted = (...facts) => facts.filter(Boolean).join(" · ");

/** @param {string} ending */
export function toneOf(ending) {
  if (ending === "completed") return "good";
  return ["aborted", "incomplete"].includes(ending) ? "odd" : "bad";
}
