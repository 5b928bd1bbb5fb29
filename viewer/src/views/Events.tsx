// One kind of event: added up, and one by one. A click on a row filters every view to it.

import { useState } from "preact/hooks";
import { between, type Changes, current, go } from "../address";
import { urlOf, useAnswer } from "../api";
import { amount, count, instant, time } from "../format";
import { Empty, Loaded } from "../parts/Loaded";
import { MethodLink } from "../parts/Name";
import { CopyStack, Stack } from "../parts/Stack";
import { type Column, Share, SHARE_WIDTH, Table } from "../parts/Table";
import type { Choice, EventRow, EventTable, Group } from "../types";

/** The measure that weighs each table's events. */
const MEASURES: Record<string, string> = {
  sql: "sql",
  awaits: "await",
  locks: "locks",
  exceptions: "exceptions",
  allocations: "allocations",
  files: "file-io",
  sockets: "socket-io",
  jit: "jit",
};
/** The fields that get a column, with its width. */
const FIELDS: Record<string, number> = {
  status: 10,
  library: 11,
  operation: 10,
  count: 8,
  bytes: 10,
  threads: 9,
  reason: 20,
  type: 12,
  pause: 10,
  heap: 10,
  owner: 26,
  source: 22,
  message: 40,
  trace: 35,
};

function field(name: string, value: unknown): string {
  if (typeof value === "object" && value)
    return amount(
      Object.values(value as Record<string, number>).reduce((sum, size) => sum + size, 0),
      "bytes",
    );
  if (typeof value !== "number" || name === "status") return String(value ?? "");
  return amount(value, name === "pause" ? "ms" : name === "bytes" ? "bytes" : "count");
}

function rowFilter(row: EventRow, table: string): Changes {
  if (table === "requests")
    return {
      request: `#${row.request}`,
      zoom: `${row.start - row.duration / 10},${row.start + row.duration * 1.1}`,
    };
  const isForAllThreads = ["gc", "pool-changes"].includes(table);
  const place: Changes = row.request ? { request: `#${row.request}` } : { thread: String(row.tid) };
  return { ...between(row.start, row.start + row.duration), ...(isForAllThreads ? {} : place) };
}

const Text = ({ text }: { text: string }) => <span title={text}>{text}</span>;

function groupColumns(
  { summary, hasDuration, hasBytes }: EventTable,
  table: string,
): (Column<Group> | false)[] {
  const spread = (title: string, index: number) =>
    hasDuration && { title, width: 10, cell: (group: Group) => time(group.percentiles[index] ?? 0) };
  const has = (test: (group: Group) => unknown) => summary.groups.some(test);
  return [
    hasDuration && {
      title: "Time",
      width: SHARE_WIDTH,
      cell: (group) => <Share value={group.duration} total={summary.duration} unit="ms" />,
    },
    hasBytes && {
      title: "Bytes",
      width: SHARE_WIDTH,
      cell: (group) => <Share value={group.bytes} total={summary.bytes} unit="bytes" />,
    },
    table !== "allocations" && { title: "Count", width: 10, cell: (group) => count(group.count) },
    spread("Median", 0),
    spread("95%", 1),
    table === "requests" && spread("99%", 2),
    spread("Longest", 3),
    has((group) => group.unfinished) && { title: "Open", width: 7, cell: (group) => group.unfinished || "" },
    { title: table === "requests" ? "Route" : "Name", cell: (group) => <Text text={group.name} /> },
    has((group) => group.method && group.method !== group.name) && {
      title: "Mostly from",
      width: 30,
      isText: true,
      cell: (group) => group.method && <MethodLink name={group.method} />,
    },
    has((group) => group.owner) && {
      title: "Mostly held by",
      width: 28,
      isText: true,
      cell: (group) => group.owner,
    },
  ];
}

function rowColumns({ rows, hasDuration }: EventTable): (Column<EventRow> | false)[] {
  const own = Object.entries(FIELDS).filter(([name]) =>
    rows.some((row) => row[name] !== undefined && row[name] !== null),
  );
  const name = (row: EventRow) => (
    <>
      {row.unfinished && <span class="tag">unfinished</span>}{" "}
      {row.failed === true && <span class="tag">failed</span>} <Text text={row.name} />
    </>
  );
  return [
    hasDuration && { title: "Duration", width: 11, cell: (row) => time(row.duration) },
    { title: "Start", width: 11, cell: (row) => instant(row.start) },
    { title: "Thread", width: 9, cell: (row) => row.tid },
    { title: "Name", cell: name },
    ...own.map(([title, width]) => ({
      title: title.charAt(0).toUpperCase() + title.slice(1),
      width,
      isText: typeof rows[0]?.[title] === "string",
      cell: (row: EventRow) => <Text text={field(title, row[title])} />,
    })),
  ];
}

function Tables({ data, table }: { data: EventTable; table: Choice }) {
  const { summary, rows } = data;
  const [selected, setSelected] = useState(0);
  // One count for both tables, so that the arrow keys run from one into the other.
  const split = summary.groups.length;
  const [index, stack] = [Math.min(selected, split + rows.length - 1), rows[selected - split]?.stack];
  const isOnlyOne = table.name === "requests" && rows.length === 1 && current().has("request");
  const caveat =
    summary.accuracy === "lower-bound"
      ? "These are lower bounds"
      : summary.accuracy === "estimate"
        ? "These are estimates"
        : "Note";
  const openGroup = ({ filter: [name, value] }: Group) =>
    go({ [name]: value, measure: MEASURES[table.name] ?? current().get("measure") });
  return (
    <div class="split">
      <div class="scrolls overview">
        {summary.remarks.length > 0 && <p class="warning">{`${caveat}: ${summary.remarks.join("; ")}.`}</p>}
        {rows.length === 0 && <Empty>There were none during the recording.</Empty>}
        {rows.length > 0 && (
          <>
            <section class="card">
              <h2>
                {table.title}
                {data.groupCount > split && `: the top ${split} of ${count(data.groupCount)}`}
              </h2>
              <div class="limited">
                <Table
                  label="Groups"
                  rows={summary.groups}
                  columns={groupColumns(data, table.name)}
                  selected={index < split ? index : undefined}
                  onSelect={setSelected}
                  onLeave={(by) => by > 0 && setSelected(split)}
                  onOpen={openGroup}
                  opensOnClick
                />
              </div>
            </section>
            <section class="card">
              <h2>
                {data.hasDuration ? "Slowest first" : "One by one"}
                {data.rowCount > rows.length && `: ${rows.length} of ${count(data.rowCount)}`}
              </h2>
              <Table
                label="Events"
                rows={rows}
                columns={rowColumns(data)}
                selected={index >= split ? index - split : undefined}
                onSelect={(row) => setSelected(split + row)}
                onLeave={(by) => by < 0 && setSelected(split - 1)}
                onOpen={(row) => go(rowFilter(row, table.name))}
                opensOnClick
              />
              {isOnlyOne && (
                <p class="quiet">
                  Every view now shows this request alone. The timeline and the call tree say where its time
                  went.
                </p>
              )}
            </section>
          </>
        )}
      </div>
      <StackPanel
        frames={
          stack ?? (index >= split || rows.length === 1 ? rows[Math.max(index - split, 0)]?.stack : undefined)
        }
      />
    </div>
  );
}

function StackPanel({ frames }: { frames: string[] | undefined }) {
  if (!frames) return null;
  return (
    <aside aria-label="Stack">
      <h2>
        Stack <CopyStack frames={frames} />
      </h2>
      <Stack frames={frames} />
    </aside>
  );
}

export function Events({ table }: { table: Choice }) {
  const answer = useAnswer<EventTable>(urlOf("table", { kind: table.name }));
  return <Loaded answer={answer}>{(data) => <Tables data={data} table={table} />}</Loaded>;
}
