// The data that `runtail report` puts in the page. A `TextId` or `MessageId` is a position in the pool.

type TextId = number;
type MessageId = number;
type Child = Node | string | false | null | undefined | Child[];
type Maybe = number | null | undefined;

interface Index {
  left_out: string[];
  bias: string | null;
  overviews: Overview[];
  runs: Run[];
}

interface Overview {
  kind: "all" | "agent" | "model";
  name: string;
  totals: Totals;
  steps: Histogram;
  duration: Histogram;
  cost: Histogram;
  context_by_step: [p50: number, p95: number][];
}

/** As `runtail stats --json` prints it. */
interface Totals {
  recorded_runs: number;
  estimated: boolean;
  caveats: string[];
  figures: Record<string, number | null>;
  terminations: Record<string, number>;
  tools: Record<string, { calls: number; errors: number; repeats: number }>;
  distributions: Record<string, Spread>;
}

type Spread = Record<"p50" | "p95" | "p99" | "max" | "mean", number | null>;

interface Histogram {
  width: number;
  bins: [all: number, failed: number][];
}

interface Run {
  id: string;
  agent: string;
  model: string;
  start_ms: number;
  seconds: number;
  ended: string;
  resolved: boolean | null;
  steps: number;
  tools: number;
  tokens: number;
  cost: number | null;
  notes: string[];
  why: string[];
  words: string[];
  detail: number | null;
  /** 3 if it failed, 2 if it did not do its job, 1 if anything else is odd. */
  concern: 0 | 1 | 2 | 3;
}

type Part = [kind: string | null, text: TextId];
type Decision = [kind: string, details: string];

interface Pool {
  texts: string[];
  messages: [role: string, parts: Part[]][];
}

interface Detail {
  lines: Line[];
  hidden_spans: number;
  steps: Step[];
}

interface Line {
  kind: "agent" | "step" | "tool" | "decision" | "other";
  step?: number;
  label: string;
  arguments?: TextId;
  depth: number;
  at: number;
  seconds?: number;
  failed?: true;
  notes: [tone: "" | "odd" | "bad", text: string][];
}

interface Step {
  agent: string;
  delegated?: true;
  model: string;
  seconds: number;
  usage: { input?: number; output?: number; cache_read?: number };
  bytes?: number;
  window?: number;
  cost?: number;
  finish?: string;
  odd_finish?: true;
  failed?: true;
  error?: TextId;
  caveat?: string;
  /** The context is the first `shared` messages of the step at index `previous`, then `rest`. */
  previous?: number;
  shared: number;
  rest: MessageId[];
  context_len?: number;
  /** A name a line. */
  offered: TextId;
  said: Part[];
  calls: Call[];
  opening_decisions: Decision[];
  decisions: Decision[];
  change?: Change;
}

interface Call {
  name: string;
  arguments?: TextId;
  result?: TextId;
  error?: TextId;
  failed?: true;
  seconds?: number;
  notes: string[];
}

interface Change {
  next: number;
  notes: string[];
  vanished?: string;
  /** Positions in the step's context. */
  removed: number[];
  added: MessageId[];
}

/** One column of a chart. Its layers all stand on the axis, the later in front. */
interface Column {
  layers: [tone: string, value: number][];
  label: string;
  title: string;
  href?: string;
  troubled?: boolean;
  mark?: "decision" | "vanished";
}
