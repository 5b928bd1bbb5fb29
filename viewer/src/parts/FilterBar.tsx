// The measure, the filters and the folds that every view shares.

import { adding, type Changes, context, current, FILTERS, go, noFilters, removing } from "../address";
import { instant } from "../format";
import type { About } from "../types";

const REPEATABLE = ["thread", "state", "hide", "define"];
const TYPED = [
  "method",
  "namespace",
  "thread",
  "request",
  "region",
  "state",
  "process",
  "container",
  "pod",
  "unit",
  "hide",
  "ui-thread",
];

function chips(about: About): { label: string; value: string; remove: Changes }[] {
  const [from, to] = ["from", "to"].map((name) => current().get(name));
  const moment = (text: string) => (Number.isNaN(Number(text)) ? text : instant(Number(text) * 1e3));
  const range = {
    label: "time",
    value: `${moment(from ?? "0")} to ${to ? moment(to) : "the end"}`,
    remove: { from: null, to: null },
  };
  const others = context()
    .filter(([name]) => FILTERS.includes(name) && name !== "from" && name !== "to")
    .map(([name, value]) => ({
      label: name,
      value:
        (name === "state" && about.activities.find((known) => known.name === value)?.title) ||
        value.replace(/^=/, ""),
      remove: removing(name, value),
    }));
  return from || to ? [range, ...others] : others;
}

function addFilter(event: SubmitEvent) {
  event.preventDefault();
  const form = event.currentTarget as HTMLFormElement;
  const [name = "", value = ""] = ["kind", "value"].map((field) =>
    String(new FormData(form).get(field)).trim(),
  );
  if (value) go(REPEATABLE.includes(name) ? adding(name, value) : { [name]: value });
  form.reset();
}

function Fold({ name, title }: { name: string; title: string }) {
  const folds = current().get("fold")?.split(",") ?? [];
  const toggled = folds.includes(name) ? folds.filter((fold) => fold !== name) : [...folds, name];
  return (
    <label title={title}>
      <input
        type="checkbox"
        checked={folds.includes(name)}
        onChange={() => go({ fold: toggled.join(",") || null })}
      />
      Fold {name}
    </label>
  );
}

export function FilterBar({ about }: { about: About }) {
  const shown = chips(about);
  const measure =
    current().get("measure") ??
    ((current().has("state") && about.isTimeline) || about.countsCalls ? "wall" : "cpu");
  return (
    <section class="filters" aria-label="Filters">
      <select
        aria-label="Measure"
        value={measure}
        onChange={(event) => go({ measure: event.currentTarget.value })}
      >
        {about.measures.map(({ name, title }) => (
          <option key={name} value={name}>
            {title}
          </option>
        ))}
      </select>
      <form onSubmit={addFilter}>
        <select name="kind" aria-label="Kind of filter">
          {TYPED.map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <input name="value" aria-label="Add a filter" placeholder="Add a filter: Orders.*" />
      </form>
      {shown.map(({ label, value, remove }) => (
        <button key={label + value} class="chip" title={`Remove: ${value}`} onClick={() => go(remove)}>
          <span class="quiet">{label}</span>
          <span class="value">{value}</span>×
        </button>
      ))}
      {shown.length > 1 && <button onClick={() => go(noFilters())}>Clear</button>}
      <span class="gap" />
      <Fold
        name="framework"
        title="Give the time of framework and native code to your own method that called it"
      />
      <Fold name="recursion" title="Show a method that calls itself once" />
    </section>
  );
}
