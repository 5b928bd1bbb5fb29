import { useEffect, useRef } from "preact/hooks";
import { current, go, noFilters, useAddress } from "./address";
import { useAnswer } from "./api";
import { time } from "./format";
import { useKeys } from "./keys";
import { FilterBar } from "./parts/FilterBar";
import { Help } from "./parts/Help";
import { Link } from "./parts/Link";
import { Loaded } from "./parts/Loaded";
import { toggleTheme } from "./theme";
import type { About, Choice } from "./types";
import { CallTree } from "./views/CallTree";
import { Compare } from "./views/Compare";
import { Events } from "./views/Events";
import { FlameGraph } from "./views/FlameGraph";
import { Home } from "./views/home/Home";
import { HotSpots } from "./views/HotSpots";
import { MethodView } from "./views/MethodView";
import { OverviewView } from "./views/Overview";
import { Timeline } from "./views/timeline/Timeline";

const MINOR_TABLES = ["gc-pauses", "counters"];

function mainViews(about: About): Choice[] {
  return [
    { name: "overview", title: "Overview" },
    ...(about.duration > 0 && !about.countsCalls ? [{ name: "timeline", title: "Timeline" }] : []),
    { name: "tree", title: "Call tree" },
    { name: "flame", title: "Flame graph" },
    { name: "hot-spots", title: "Hot spots" },
    ...(about.files.length > 1 ? [{ name: "compare", title: "Compare" }] : []),
  ];
}

function View({ name, about }: { name: string; about: About }) {
  const table = about.tables.find((known) => known.name === name);
  if (table) return <Events key={name} table={table} />;
  const views = new Map([
    ["timeline", <Timeline key="timeline" about={about} />],
    ["tree", <CallTree key="tree" />],
    ["flame", <FlameGraph key="flame" />],
    ["hot-spots", <HotSpots key="hot-spots" />],
    ["method", <MethodView key="method" />],
    ["compare", <Compare key="compare" />],
  ]);
  return views.get(name) ?? <OverviewView about={about} />;
}

/** A first visit gets the settings that suit the snapshot. They go into the address, like any others. */
function startingPoint(about: About) {
  return {
    view: about.files.length > 1 ? "compare" : "overview",
    measure: about.isTimeline || about.countsCalls ? "wall" : "cpu",
    fold: about.hasUserCode ? "framework" : null,
  };
}

function Shell({ about }: { about: About }) {
  const help = useRef<HTMLDialogElement>(null);
  const [view, views] = [current().get("view"), mainViews(about)];
  const tables = about.tables.filter((table) => !MINOR_TABLES.includes(table.name));
  // One table's names mean nothing in another.
  const isTable = (name: string) => tables.some((table) => table.name === name);
  const open = (name: string) => ({
    view: name,
    of: null,
    search: null,
    name: isTable(name) && name !== view ? null : current().get("name"),
  });
  const step = (by: number) => {
    const all = [...views, ...tables];
    const next = all.at((all.findIndex((known) => known.name === view) + by) % all.length);
    if (next) go(open(next.name));
  };
  useEffect(() => {
    document.title = `${about.subject} · clrscope`;
    if (view === null)
      go(
        {
          ...startingPoint(about),
          ...Object.fromEntries([...current().keys()].map((name) => [name, current().getAll(name)])),
        },
        true,
      );
  }, [about, view]);
  useKeys({
    ...Object.fromEntries(views.map(({ name }, index) => [String(index + 1), () => go(open(name))])),
    "[": () => step(-1),
    "]": () => step(1),
    "?": () => help.current?.showModal(),
    "/": () => document.querySelector<HTMLElement>("input[type=search]")?.focus(),
    t: toggleTheme,
    r: () => go(noFilters()),
  });
  const item = ({ name, title }: Choice) => (
    <Link key={name} to={open(name)} isCurrent={name === view}>
      {title}
    </Link>
  );
  return (
    <div class="app">
      <nav aria-label="Views">
        <strong class="brand">clrscope</strong>
        {location.pathname.includes("/snapshots/") && <a href="../../">Home</a>}
        {views.map(item)}
        {tables.length > 0 && <h2>Events</h2>}
        {tables.map(item)}
        <div class="foot">
          <button onClick={toggleTheme}>Theme</button>
          <button onClick={() => help.current?.showModal()}>Keys ?</button>
        </div>
      </nav>
      <header>
        <h1>{about.subject}</h1>
        <span class="quiet">
          {about.start && `${about.start} · `}
          {about.duration > 0 && `${time(about.duration)} · `}
          {about.backend}
          {about.files.length === 1 && ` · ${about.files[0]}`}
        </span>
        {about.files.length > 1 && (
          <select
            aria-label="Snapshot"
            value={current().get("snapshot") ?? "after"}
            onChange={(event) => go({ snapshot: event.currentTarget.value })}
          >
            <option value="before">Before: {about.files[0]}</option>
            <option value="after">After: {about.files[1]}</option>
          </select>
        )}
      </header>
      <FilterBar about={about} />
      <main>{view !== null && <View name={view} about={about} />}</main>
      <Help dialog={help} />
    </div>
  );
}

export function App() {
  const answer = useAnswer<About | { isHome: true }>(
    `api/about?snapshot=${encodeURIComponent(useAddress().get("snapshot") ?? "after")}`,
  );
  return (
    <Loaded answer={answer}>{(about) => ("isHome" in about ? <Home /> : <Shell about={about} />)}</Loaded>
  );
}
