// The columns that a traced snapshot adds to a table of methods.

import type { ComponentChildren } from "preact";
import { count, time } from "../format";
import type { Unit } from "../types";
import type { Column } from "./Table";

type Called = { calls: number; total: number };

export const each = ({ calls, total }: Called) => (calls > 0 ? time(total / calls) : "");

export function callColumns<T>(
  rows: T[],
  of: (row: T) => Called,
  unit: Unit,
  title: ComponentChildren = "Calls",
): (Column<T> | false)[] {
  const areShown = unit === "ms" && rows.some((row) => of(row).calls > 0);
  return [
    areShown && { title, width: 15, cell: (row) => of(row).calls > 0 && count(of(row).calls) },
    areShown && { title: "Each", width: 11, cell: (row) => each(of(row)) },
  ];
}
