// One method: who calls it, what it calls, and its source with the weight of each line.

import { current } from "../address";
import { urlOf, useAnswer } from "../api";
import { amount, count, percent, time } from "../format";
import { useKeys } from "../keys";
import { each } from "../parts/calls";
import { Loaded } from "../parts/Loaded";
import { MethodActions, methodKeys, MethodLink, Name } from "../parts/Name";
import { Share, SHARE_WIDTH, Table } from "../parts/Table";
import type { MethodDetails, Neighbour, Source } from "../types";
import { Unoptimised } from "./HotSpots";

function Neighbours({ title, rows, details }: { title: string; rows: Neighbour[]; details: MethodDetails }) {
  return (
    <section class="card">
      <h2>{title}</h2>
      {rows.length === 0 ? (
        <p class="quiet">None.</p>
      ) : (
        <div class="limited">
          <Table
            label={title}
            rows={rows}
            columns={[
              {
                title: "Of its total",
                width: SHARE_WIDTH,
                cell: (row) => <Share value={row.total} total={details.method.total} unit={details.unit} />,
              },
              { title: "Method", cell: (row) => <MethodLink {...row} /> },
            ]}
          />
        </div>
      )}
    </section>
  );
}

function EditorLinks({ source: { path, solution }, line }: { source: Source; line: number }) {
  if (path === null) return null;
  const rider = `project=${encodeURIComponent(solution ?? "")}&path=${encodeURIComponent(`${path}:${line - 1}`)}`;
  return (
    <span class="editors">
      <a href={`vscode://file${path.split("/").map(encodeURIComponent).join("/")}:${line}`}>VS Code</a>
      <a href={`jetbrains://rd/navigate/reference?${rider}`}>Rider</a>
    </span>
  );
}

function Listing({ source, details }: { source: Source; details: MethodDetails }) {
  const hottest = source.lines.reduce((best, line) => (line.total > best.total ? line : best));
  const indent = Math.min(
    ...source.lines.filter((line) => line.code.trim()).map((line) => line.code.search(/\S/)),
  );
  return (
    <section class="card source">
      <h2>
        {source.file} <EditorLinks source={source} line={hottest.number} />
      </h2>
      {source.problem && <p class="warning">{source.problem}.</p>}
      <Table
        label="Source"
        rows={source.lines}
        columns={[
          {
            title: "Total",
            width: SHARE_WIDTH,
            cell: (line) => <Share value={line.total} total={details.method.total} unit={details.unit} />,
          },
          source.lines.some((line) => line.hits > 0) && {
            title: "Hits",
            width: 15,
            cell: (line) => line.hits > 0 && count(line.hits),
          },
          { title: "Line", width: 7, cell: (line) => <span class="quiet">{line.number}</span> },
          {
            title: "",
            cell: (line) => <code class={line === hottest ? "hottest" : ""}>{line.code.slice(indent)}</code>,
          },
          { title: "", width: 17, cell: (line) => <EditorLinks source={source} line={line.number} /> },
        ]}
      />
    </section>
  );
}

export function MethodView() {
  const name = current().get("of") ?? "";
  const answer = useAnswer<MethodDetails>(urlOf("method", { of: name }));
  useKeys(methodKeys(name));
  return (
    <Loaded answer={answer}>
      {(details) => {
        const { method, unit, total } = details;
        const figure = (value: number) => `${amount(value, unit)} (${percent(value, total)})`;
        return (
          <>
            <div class="tools">
              <h2>
                <Name {...method} />
              </h2>
              <Unoptimised spot={method} />
              <MethodActions name={name} hasDetails={false} />
              <span class="gap" />
              <span>
                Total {figure(method.total)} · self {figure(method.own)}
                {method.calls > 0 && unit === "ms" && ` · ${count(method.calls)} calls of ${each(method)}`}
                {method.awaited > 0 && ` · await ${time(method.awaited)}`}
              </span>
              <span class="quiet">{details.module}</span>
            </div>
            <div class="scrolls overview">
              {method.total + method.calls === 0 && (
                <p class="warning">It has no weight under this measure and these filters.</p>
              )}
              <div class="cards">
                <Neighbours title="Callers" rows={details.callers} details={details} />
                <Neighbours title="Callees" rows={details.callees} details={details} />
              </div>
              {details.sources.map((source) => (
                <Listing key={source.file} source={source} details={details} />
              ))}
              {details.sources.length === 0 && method.total > 0 && (
                <p class="quiet">
                  {method.calls > 0
                    ? "It has no lines. Record with --mode line-by-line, and its PDB beside it."
                    : "It has no line numbers. If you have its portable PDB, pass the folder with --symbols DIR."}
                </p>
              )}
            </div>
          </>
        );
      }}
    </Loaded>
  );
}
