// Where the time went, what is probably wrong, and how far the snapshot can be trusted.

import { adding, type Changes, current, go, noFilters } from "../address";
import { urlOf, useAnswer } from "../api";
import { amount, count, percent, time } from "../format";
import { Link } from "../parts/Link";
import { Empty, Loaded } from "../parts/Loaded";
import { MethodLink } from "../parts/Name";
import { Share, SHARE_WIDTH, Table } from "../parts/Table";
import type { About, Finding, HotSpots, Overview, Unit } from "../types";

type Part = { title: string; value: number; colour: string; to: Changes };

function Bars({ parts, unit }: { parts: Part[]; unit: Unit }) {
  const total = parts.reduce((sum, part) => sum + part.value, 0);
  const shown = parts
    .filter((part) => part.value >= total / 2000)
    .toSorted((left, right) => right.value - left.value);
  if (total === 0) return <Empty>Nothing was recorded.</Empty>;
  return shown.map(({ title, value, colour, to }) => (
    <Link key={title} to={to} class="bar plain" title={`Keep only: ${title}`}>
      <span>{title}</span>
      <span class="track">
        <span style={{ width: percent(value, shown[0]?.value ?? total), background: `var(--${colour})` }} />
      </span>
      <span>{amount(value, unit)}</span>
      <span class="quiet">{percent(value, total)}</span>
    </Link>
  ));
}

const MAX_GROUPS = 12;

function Groups({ overview: { groups, unit } }: { overview: Overview }) {
  const known = Object.entries(groups ?? {}).filter(([, members]) => members.some(({ key }) => key));
  return known.map(([filter, members]) => {
    const rest = members.slice(MAX_GROUPS);
    const parts = members.slice(0, MAX_GROUPS).map(({ key, label, total }) => ({
      title: label,
      value: total,
      colour: "accent",
      to: key ? { [filter]: filter === "pod" || filter === "unit" ? `=${key}` : key } : {},
    }));
    const others = {
      title: `${rest.length} more`,
      value: rest.reduce((sum, { total }) => sum + total, 0),
      colour: "idle",
      to: {},
    };
    return (
      <section key={filter} class="card groups">
        <h2>By {filter}</h2>
        <Bars unit={unit} parts={[...parts, others]} />
      </section>
    );
  });
}

function FindingCard({ finding }: { finding: Finding }) {
  // It was found within these, so its view keeps them.
  const kept = Object.fromEntries(
    ["from", "to", "process", "container", "pod", "unit", "request", "ui-thread"].map((name) => [
      name,
      current().get(name),
    ]),
  );
  const to = {
    ...noFilters(),
    ...kept,
    measure: null,
    view: finding.view,
    ...Object.fromEntries(finding.filters),
  };
  return (
    <article class="finding">
      <h3>
        <Link to={to}>{finding.title}</Link>
        {finding.method && <MethodLink name={finding.method} />}
        <span class="cost" title="Added up over threads or requests">
          {time(finding.cost)}
        </span>
      </h3>
      <p>{finding.evidence}</p>
      <p class="quiet">{finding.advice}</p>
    </article>
  );
}

function defineSubsystem(event: SubmitEvent) {
  event.preventDefault();
  const form = event.currentTarget as HTMLFormElement;
  const [name, code] = ["name", "code"].map((field) => String(new FormData(form).get(field)).trim());
  if (code) go(adding("define", `${name || code}=${code}`));
  form.reset();
}

function Facts({ about, overview }: { about: About; overview: Overview }) {
  const {
    allocation_rate: rate,
    heap_bytes: heap,
    pool_threads: pool,
    longest_queue: queue,
  } = overview.vitals;
  const facts: [string, string | false][] = [
    about.countsCalls ? ["Calls", count(overview.calls)] : ["Samples", count(overview.samples)],
    ["Stacks that reach their root", overview.samples > 0 && `${overview.reachRoot.toFixed(2)}%`],
    ["Stacks with an unknown frame", overview.samples > 0 && `${overview.unknown.toFixed(2)}%`],
    ["Allocated each second", rate !== null && amount(rate, "bytes")],
    ["Heap after the last collection", heap !== null && amount(heap, "bytes")],
    ["Threads in the pool", pool !== null && [...new Set(pool)].join(" to ")],
    ["Longest queue of the pool", queue !== null && count(queue)],
  ];
  return (
    <section class="card">
      <h2>Quality and vitals</h2>
      <dl>
        {facts.map(
          ([label, value]) =>
            value && [<dt key={label}>{label}</dt>, <dd key={`${label} value`}>{value}</dd>],
        )}
      </dl>
      {about.losses.map((loss) => (
        <p key={loss} class="quiet">
          Lost: {loss}
        </p>
      ))}
    </section>
  );
}

function TopMethods() {
  const answer = useAnswer<HotSpots>(urlOf("hot-spots", { limit: 8 }));
  return (
    <section class="card">
      <h2>Top methods</h2>
      <Loaded answer={answer}>
        {({ methods, total, unit }) => (
          <Table
            label="Top methods"
            rows={methods.filter((method) => method.own > 0)}
            columns={[
              {
                title: "Self",
                width: SHARE_WIDTH,
                cell: (row) => <Share value={row.own} total={total} unit={unit} />,
              },
              { title: "Method", cell: (row) => <MethodLink {...row} /> },
            ]}
          />
        )}
      </Loaded>
    </section>
  );
}

function Findings({ about }: { about: About }) {
  const answer = useAnswer<Finding[]>(urlOf("findings"));
  const none = `None of the usual causes was found.${about.isTimeline ? "" : " Record with --mode timeline to look at locks, waits and requests too."}`;
  return (
    <section class="card findings">
      <h2>Findings</h2>
      <Loaded answer={answer}>
        {(findings) =>
          findings.length > 0 ? (
            findings.map((finding, index) => <FindingCard key={index} finding={finding} />)
          ) : (
            <p class="quiet">{none}</p>
          )
        }
      </Loaded>
    </section>
  );
}

export function OverviewView({ about }: { about: About }) {
  const answer = useAnswer<Overview>(urlOf("overview"));
  const states = (overview: Overview) =>
    overview.states
      .filter(({ name }) => name !== "idle")
      .map(({ name, value }) => ({
        title: about.activities.find((known) => known.name === name)?.title ?? name,
        value,
        colour: name,
        to: { state: name, measure: "wall", view: "tree" },
      }));
  return (
    <Loaded answer={answer}>
      {(overview) => (
        <div class="scrolls overview">
          {about.warnings.map((warning) => (
            <p key={warning} class="warning">
              {warning}
            </p>
          ))}
          <Findings about={about} />
          <div class="cards">
            <Groups overview={overview} />
            {about.isTimeline && (
              <section class="card">
                <h2>Wall time by thread state</h2>
                <Bars unit="ms" parts={states(overview)} />
                <Link to={{ state: "idle", measure: "wall", view: "tree" }} class="quiet">
                  {time(overview.states.find(({ name }) => name === "idle")?.value ?? 0)} of idle time is left
                  out
                </Link>
              </section>
            )}
            <section class="card">
              <h2>By subsystem</h2>
              <Bars
                unit={overview.unit}
                parts={overview.subsystems.map(({ name, value }) => ({
                  title: name,
                  value,
                  colour: "accent",
                  to: { subsystem: name, view: "tree" },
                }))}
              />
              <form onSubmit={defineSubsystem}>
                <input name="name" aria-label="Name of your subsystem" placeholder="Your own" size={10} />
                <input
                  name="code"
                  aria-label="Its namespace or assembly"
                  placeholder="Namespace or assembly"
                />
                <button>Add</button>
              </form>
            </section>
            <TopMethods />
            <Facts about={about} overview={overview} />
          </div>
        </div>
      )}
    </Loaded>
  );
}
