// The answers of cli/src/view. Times are in milliseconds.

export type Unit = "ms" | "bytes" | "count";
export type Choice = { name: string; title: string };
export type Pair = [name: string, value: string];

export interface About {
  files: string[];
  subject: string;
  /** By the clock, unless it was imported. */
  start: string | null;
  duration: number;
  backend: string;
  isTimeline: boolean;
  countsCalls: boolean;
  hasUserCode: boolean;
  measures: Choice[];
  tables: Choice[];
  activities: Choice[];
  warnings: string[];
  losses: string[];
}

export interface Overview {
  unit: Unit;
  states: { name: string; value: number }[];
  subsystems: { name: string; value: number }[];
  /** By the name of their filter, if there are several processes. */
  groups: Record<string, { key: string; label: string; total: number }[]> | null;
  vitals: {
    allocation_rate: number | null;
    heap_bytes: number | null;
    pool_threads: [number, number] | null;
    longest_queue: number | null;
  };
  calls: number;
  samples: number;
  reachRoot: number;
  unknown: number;
}

export interface Finding {
  kind: string;
  title: string;
  cost: number;
  evidence: string;
  method: string | null;
  advice: string;
  view: string;
  filters: Pair[];
}

export type MethodKind = "user" | "framework" | "native" | "kernel" | "marker";
export type Method = { name: string; kind: MethodKind };
export type Change = { before: number; after: number; significant: boolean };

export interface TreeNode extends Method {
  id: number;
  parent: number | null;
  own: number;
  total: number;
  awaited: number;
  calls: number;
  inlined: boolean;
  /** How many it has, which may be more than were sent. */
  callees: number;
  change: Change | null;
}

export type Tree = { unit: Unit; total: number; nodes: TreeNode[] };
export type HotSpot = Method & {
  own: number;
  total: number;
  awaited: number;
  calls: number;
  unoptimised: number;
};
export type HotSpots = { unit: Unit; total: number; count: number; methods: HotSpot[] };
export type Neighbour = Method & { total: number };

export interface Source {
  file: string;
  /** Where it was found. */
  path: string | null;
  solution: string | null;
  problem: string | null;
  lines: { number: number; own: number; total: number; hits: number; code: string }[];
}

export interface MethodDetails {
  unit: Unit;
  total: number;
  method: HotSpot;
  module: string | null;
  callers: Neighbour[];
  callees: Neighbour[];
  sources: Source[];
}

export interface Group {
  name: string;
  filter: Pair;
  count: number;
  duration: number;
  percentiles: [number, number, number, number];
  bytes: number;
  unfinished: number;
  method: string | null;
  owner: string | null;
}

export interface EventRow {
  start: number;
  duration: number;
  name: string;
  tid: number;
  request?: number;
  unfinished: boolean;
  stack?: string[];
  [field: string]: unknown;
}

export interface EventTable {
  summary: Group & { accuracy: string; remarks: string[]; groups: Group[] };
  groupCount: number;
  rowCount: number;
  hasDuration: boolean;
  hasBytes: boolean;
  rows: EventRow[];
}

export interface ThreadRow {
  row: number;
  tid: number;
  name: string;
  kind: string;
  process: string;
  isPicked: boolean;
  /** For each column: "a" plus the number of its main activity, and how much of it ran, from 0 to 9. */
  track: { activities: string; running: string };
}

export interface Tracks {
  start: number;
  end: number;
  first: number;
  threadCount: number;
  threads: ThreadRow[];
  cpu: number[];
  gc: number[] | null;
  heap: number[] | null;
  requests: number[] | null;
  freezes: { start: number; duration: number; method: string }[];
}

export interface Moment {
  thread: string;
  activity: string;
  start: number;
  duration: number;
  stack: string[];
  request: { number: number; name: string } | null;
  waker?: { thread: string; lastSeen: Moment | null };
}

export interface Comparison {
  unit: Unit;
  per: string;
  total: Change;
  methods: { name: string; own: Change; total: Change; calls: Change | null }[];
}
