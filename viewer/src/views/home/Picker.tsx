// Chooses what to record, and how.

import { useState } from "preact/hooks";
import type { Choices, Order } from "./types";

const LABELS = new Map([
  ["sampling", "Sampling"],
  ["timeline", "Timeline"],
  ["tracing", "Tracing"],
  ["line-by-line", "Line by line"],
]);

export function Picker({ choices, isBusy, order }: { choices: Choices; isBusy: boolean; order: Order }) {
  const [picked, setPicked] = useState<[kind: string, value: string]>();
  const [mode, setMode] = useState("sampling");
  const radio = (kind: string, value: string, ownMode: string | null = null, isDisabled = false) => (
    <input
      type="radio"
      name="target"
      disabled={isDisabled}
      checked={picked?.[0] === kind && picked[1] === value}
      onChange={() => {
        setPicked([kind, value]);
        if (ownMode) setMode(ownMode);
      }}
    />
  );
  return (
    <>
      <section class="card">
        <h2>Running processes</h2>
        {choices.processes.length === 0 && <p class="quiet">No .NET process is running.</p>}
        {choices.processes.map(({ pid, name, runtime, container }) => (
          <label key={pid} class="choice">
            {radio("pid", String(pid))}
            <span class="gap">{name}</span>
            <span class="quiet">{[`pid ${pid}`, runtime, container].filter(Boolean).join(" · ")}</span>
          </label>
        ))}
        {choices.hasHiddenProcesses && (
          <p class="quiet">Those of other users need more rights to be listed.</p>
        )}
      </section>
      <section class="card">
        <h2>Run configurations</h2>
        {choices.configurations.length + choices.faults.length === 0 && (
          <p class="quiet">This folder has no clrscope.toml, and no project with a launchSettings.json.</p>
        )}
        {choices.configurations.map(({ name, command, fault, mode: ownMode }) => (
          <label key={name} class="choice" title={fault ?? command ?? ""}>
            {radio("configuration", name, ownMode, fault !== null)}
            <span class="gap">{name}</span>
            <span class="quiet">{fault ?? command}</span>
          </label>
        ))}
        {choices.faults.map((fault) => (
          <p key={fault} class="warning">
            {fault}
          </p>
        ))}
      </section>
      <section class="card">
        <h2>Mode</h2>
        {choices.modes.map(({ name, title }) => (
          <label key={name} class="choice">
            <input type="radio" name="mode" checked={mode === name} onChange={() => setMode(name)} />
            <span class="gap">{LABELS.get(name) ?? name}</span>
            <span class="quiet">{title}</span>
          </label>
        ))}
        {picked?.[0] === "pid" && (mode === "tracing" || mode === "line-by-line") && (
          <p class="warning">
            Tracing keeps the process's one profiler slot until it exits, so no other tool can attach its own.
          </p>
        )}
        <div class="actions">
          <button
            class="primary"
            disabled={!picked || isBusy}
            onClick={() => picked && order("record", { [picked[0]]: picked[1], mode })}
          >
            Start
          </button>
          {!picked && <span class="quiet">Pick a process or a run configuration first.</span>}
        </div>
      </section>
    </>
  );
}
