// Where things are on the timeline, and which stretch of time it shows.

import { amount } from "../../format";
import type { Tracks } from "../../types";

export const LABELS = 230;
export const RULER = 24;
export const TRACK = 34;
export const ROW = 20;

/** In milliseconds. */
export type Span = [start: number, end: number];

export interface Summary {
  title: string;
  colour: string;
  values: number[];
  /** The value that fills the track. */
  top: number;
  describe: (value: number) => string;
}

/** The tracks above the threads. */
export function summaries(tracks: Tracks): Summary[] {
  const track = (
    title: string,
    colour: string,
    values: number[] | null,
    least: number,
    describe: Summary["describe"],
  ) => (values ? [{ title, colour, values, top: Math.max(least, ...values), describe }] : []);
  const column = (index: number) =>
    tracks.start + ((index + 0.5) * (tracks.end - tracks.start)) / tracks.cpu.length;
  const frozen = tracks.cpu.map((_, index) =>
    Number(
      tracks.freezes.some(
        ({ start, duration }) => column(index) >= start && column(index) < start + duration,
      ),
    ),
  );
  return [
    ...track("CPU", "running", tracks.cpu, 1, (cores) => `${cores.toFixed(1)} cores`),
    ...track("GC pauses", "gc", tracks.gc, 1, (share) => `${(100 * share).toFixed(0)}%`),
    ...track("Heap", "file", tracks.heap, 1, (bytes) => amount(bytes, "bytes")),
    ...track("Requests", "accent", tracks.requests, 1, (open) => `${open.toFixed(0)} open`),
    ...track("UI freezes", "lock", tracks.freezes.length > 0 ? frozen : null, 1, (value) =>
      value ? "frozen" : "",
    ),
  ];
}

export const headHeight = (tracks: Tracks) => RULER + summaries(tracks).length * TRACK + 4;

/** A span of this length or the whole, moved to lie inside the recording. */
export function clamp([start, end]: Span, duration: number): Span {
  const length = Math.min(Math.max(end - start, 0.05), duration);
  const first = Math.min(Math.max(start, 0), duration - length);
  return [first, first + length];
}

export const zoomed = ([start, end]: Span, factor: number, around = (start + end) / 2): Span => [
  around - (around - start) * factor,
  around + (end - around) * factor,
];

export const panned = ([start, end]: Span, share: number): Span => [
  start + (end - start) * share,
  end + (end - start) * share,
];
