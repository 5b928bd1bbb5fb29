// The recording that is running, or how the last one ended.

import { addressOf, type Order, type Recording } from "./types";

export function Controls({
  recording,
  isBusy,
  order,
}: {
  recording: Recording;
  isBusy: boolean;
  order: Order;
}) {
  const { target, progress, notes, isLaunch, isCollecting, hasData, isOver, hottest, saved } = recording;
  if (isOver) {
    return (
      <p class="card" role="status">
        The recording of {target} is over.{" "}
        {saved ? <a href={addressOf(saved)}>Open its last snapshot</a> : "Nothing was saved."}
      </p>
    );
  }
  const getSnapshot = async () => {
    const file = (await order("snapshot"))?.saved;
    if (file) location.assign(addressOf(file));
  };
  const button = (name: string, label: string, title: string, isPossible = true) => (
    <button title={title} disabled={isBusy || !isPossible} onClick={() => order(name)}>
      {label}
    </button>
  );
  return (
    <section class="card">
      <h2>{target}</h2>
      <p>
        <strong role="status">{isCollecting ? "Collecting" : "Paused"}</strong>{" "}
        <span class="quiet">{progress}</span>
      </p>
      {notes.map((note) => (
        <p key={note} class="quiet">
          Note: {note}.
        </p>
      ))}
      <div class="actions">
        <button class="primary" disabled={isBusy || !hasData} onClick={getSnapshot}>
          Get Snapshot
        </button>
        {isCollecting
          ? button("stop", "Pause", "Stop collecting, and keep what there is")
          : button("start", "Start", "Collect")}
        {button("drop", "Drop", "Throw away what was collected since the last snapshot", hasData)}
        <span class="gap" />
        {button("detach", "Detach", "Save, and leave the process running")}
        {isLaunch && button("kill", "Kill", "Save, and end the program")}
      </div>
      {hottest.map(([name, share]) => (
        <p key={name} class="choice hot">
          <span class="number">{share.toFixed(1)}%</span>
          <span class="gap">{name}</span>
        </p>
      ))}
    </section>
  );
}
