// The answers of cli/src/view/home.rs.

import type { Choice } from "../../types";

export interface Choices {
  folder: string;
  processes: { pid: number; name: string; runtime: string; container: string | null }[];
  hasHiddenProcesses: boolean;
  configurations: { name: string; command: string | null; fault: string | null; mode: string | null }[];
  faults: string[];
  snapshots: { name: string; bytes: number; time: string }[];
  modes: Choice[];
}

export interface Recording {
  target: string;
  progress: string;
  notes: string[];
  fault: string | null;
  isLaunch: boolean;
  isCollecting: boolean;
  hasData: boolean;
  isOver: boolean;
  hottest: [string, number][];
  saved: string | null;
}

/** Resolves once the server has carried it out. */
export type Order = (name: string, parameters?: Record<string, string>) => Promise<Recording | undefined>;

export const addressOf = (snapshot: string) => `snapshots/${encodeURIComponent(snapshot)}/`;
