// Numbers and names as people read them.

import type { Change, Unit } from "./types";

const digits = (value: number) =>
  value.toLocaleString("en-US", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });

export function amount(value: number, unit: Unit): string {
  const scales: Record<Unit, [number, string][]> = {
    ms: [
      [1e3, " s"],
      [1, " ms"],
      [1e-3, " µs"],
      [1e-6, " ns"],
    ],
    bytes: [
      [1e9, " GB"],
      [1e6, " MB"],
      [1e3, " kB"],
      [1, " B"],
    ],
    count: [[1, ""]],
  };
  if (value === 0) return "0";
  const [scale, suffix] = scales[unit].find(([least]) => value >= least) ?? scales[unit].at(-1) ?? [1, ""];
  return digits(value / scale) + suffix;
}

export const time = (ms: number) => amount(ms, "ms");
export const count = (value: number) => amount(value, "count");
export const instant = (ms: number) => `${(ms / 1e3).toFixed(3)} s`;
export const percent = (part: number, whole: number) =>
  `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;

export function difference({ before, after, significant }: Change, unit: Unit): string {
  const sign = after < before ? "−" : "+";
  const share = before > 0 ? `${sign}${((100 * Math.abs(after - before)) / before).toFixed(0)}%` : "new";
  return `${sign}${amount(Math.abs(after - before), unit)} (${significant ? share : "noise"})`;
}

/** Splits a name into its namespace, and its type and method, which say the most. */
export function splitName(name: string): [string, string] {
  if (name.startsWith("[") || name.endsWith("[kernel]")) return ["", name];
  const dots: number[] = [];
  let depth = 0;
  for (let index = 0; index < name.length && name[index] !== "("; index++) {
    depth += Number(name[index] === "<") - Number(name[index] === ">");
    if (name[index] === "." && depth === 0 && name[index - 1] !== ".") dots.push(index + 1);
  }
  const cut = dots.at(-2) ?? 0;
  return [name.slice(0, cut), name.slice(cut)];
}
