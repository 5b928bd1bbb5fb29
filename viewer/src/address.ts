// All that the page shows is in its address, so Back, reload and links work.

import { useEffect, useState } from "preact/hooks";
import type { Pair } from "./types";

/** These narrow what is shown, and appear as chips. */
export const FILTERS = [
  "from",
  "to",
  "process",
  "container",
  "pod",
  "unit",
  "thread",
  "state",
  "request",
  "region",
  "name",
  "method",
  "namespace",
  "subsystem",
  "focus",
  "hide",
  "define",
  "ui-thread",
];
/** These change the answers too, but have controls of their own. */
const SETTINGS = ["measure", "fold", "snapshot", "per"];

export type Changes = Record<string, string | string[] | null>;

export const current = () => new URLSearchParams(location.search);

export function changed(changes: Changes): string {
  const address = current();
  for (const [name, values] of Object.entries(changes)) {
    address.delete(name);
    for (const value of [values ?? []].flat()) address.append(name, value);
  }
  return `?${address}`;
}

/** `replace` is for what is not worth a step of Back, such as panning. */
export function go(changes: Changes, replace = false) {
  const address = changed(changes);
  if (address === (location.search || "?")) return;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const adding = (name: string, value: string): Changes => ({
  [name]: [...new Set([...current().getAll(name), value])],
});

export const removing = (name: string, value: string): Changes => ({
  [name]: current()
    .getAll(name)
    .filter((other) => other !== value),
});

export const noFilters = (): Changes =>
  Object.fromEntries(FILTERS.filter((name) => name !== "define").map((name) => [name, null]));

export const between = (start: number, end: number): Changes => ({
  from: (Math.floor(Math.max(start, 0) * 1e3) / 1e6).toString(),
  to: (Math.ceil(end * 1e3 + 1) / 1e6).toString(),
});

/** What every question to the server starts with. */
export const context = (): Pair[] =>
  [...current()].filter(([name]) => FILTERS.includes(name) || SETTINGS.includes(name));

export function useAddress(): URLSearchParams {
  const [search, setSearch] = useState(location.search);
  useEffect(() => {
    const update = () => setSearch(location.search);
    addEventListener("popstate", update);
    return () => removeEventListener("popstate", update);
  }, []);
  return new URLSearchParams(search);
}
