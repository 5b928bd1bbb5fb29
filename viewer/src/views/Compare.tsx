// What changed between two snapshots, as a table and as a flame graph.

import { useState } from "preact/hooks";
import { current, go } from "../address";
import { urlOf, useAnswer } from "../api";
import { amount, count, difference } from "../format";
import { each } from "../parts/calls";
import { Loaded } from "../parts/Loaded";
import { MethodLink } from "../parts/Name";
import { searchText } from "../parts/Search";
import { Table } from "../parts/Table";
import type { Change, Comparison, Unit } from "../types";
import { FlameGraph } from "./FlameGraph";

const BASES = { duration: "Per second", request: "Per request", total: "As recorded" };
const SIDES = ["before", "after"] as const;

function Difference({ change, unit }: { change: Change; unit: Unit }) {
  return (
    <span class={!change.significant ? "quiet" : change.after > change.before ? "slower" : "faster"}>
      {difference(change, unit)}
    </span>
  );
}

export function Compare() {
  const answer = useAnswer<Comparison>(urlOf("compare", { search: searchText() }));
  const [showsNoise, setShowsNoise] = useState(false);
  const isBefore = current().get("snapshot") === "before";
  return (
    <Loaded answer={answer}>
      {({ unit, per, total, methods }) => {
        const rows = methods.filter((row) => showsNoise || row.own.significant || row.calls?.significant);
        return (
          <>
            <div class="tools">
              <select
                aria-label="Basis"
                value={per}
                onChange={(event) => go({ per: event.currentTarget.value })}
              >
                {Object.entries(BASES).map(([name, title]) => (
                  <option key={name} value={name}>
                    {title}
                  </option>
                ))}
              </select>
              <h2>
                {amount(total.before, unit)} → {amount(total.after, unit)}{" "}
                <Difference change={total} unit={unit} />
              </h2>
              <span class="gap" />
              <label title="Also list the changes that the chance of sampling could explain">
                <input type="checkbox" checked={showsNoise} onChange={() => setShowsNoise(!showsNoise)} />
                Show noise
              </label>
              <button
                onClick={() => go({ snapshot: isBefore ? "after" : "before" })}
                title="Code that is gone shows only in the earlier one"
              >
                Draw the {isBefore ? "later" : "earlier"} one
              </button>
            </div>
            <div class="scrolls changes">
              {rows.length === 0 ? (
                <p class="empty">No method changed by more than sampling noise.</p>
              ) : (
                <Table
                  label="Changes"
                  rows={rows}
                  columns={[
                    { title: "Self before", width: 13, cell: (row) => amount(row.own.before, unit) },
                    { title: "Self after", width: 13, cell: (row) => amount(row.own.after, unit) },
                    {
                      title: "Change in self",
                      width: 22,
                      cell: (row) => <Difference change={row.own} unit={unit} />,
                    },
                    {
                      title: "Change in total",
                      width: 22,
                      cell: (row) => <Difference change={row.total} unit={unit} />,
                    },
                    rows.some((row) => row.calls) && {
                      title: "Calls",
                      width: 26,
                      cell: ({ calls }) => calls && `${count(calls.before)} → ${count(calls.after)}`,
                    },
                    unit === "ms" &&
                      rows.some((row) => row.calls) && {
                        title: "Each",
                        width: 22,
                        cell: (row) =>
                          SIDES.map((side) =>
                            each({ calls: row.calls?.[side] ?? 0, total: row.total[side] }),
                          ).join(" → "),
                      },
                    { title: "Method", cell: (row) => <MethodLink name={row.name} /> },
                  ]}
                />
              )}
            </div>
            <FlameGraph diff />
          </>
        );
      }}
    </Loaded>
  );
}
