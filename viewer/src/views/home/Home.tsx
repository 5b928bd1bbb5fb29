// The page of `clrscope view` with no file: record something, or open a snapshot.

import { useEffect, useRef, useState } from "preact/hooks";
import { ask } from "../../api";
import { amount } from "../../format";
import { toggleTheme } from "../../theme";
import { Controls } from "./Controls";
import { Picker } from "./Picker";
import { addressOf, type Choices, type Order, type Recording } from "./types";

const RECORDING_POLL_MS = 300;
const CHOICES_POLL_MS = 3000;

/** Asks again and again while the page is in sight, and at once when `key` changes. */
function usePolling<T>(url: string, interval: number, key: unknown, take: (answer: T | Error) => void) {
  const latest = useRef(take);
  latest.current = take;
  useEffect(() => {
    let [timer, isWanted] = [0, true];
    const poll = async (isFirst = false) => {
      const answer =
        isFirst || !document.hidden ? await ask<T>(url).catch((error: Error) => error) : undefined;
      if (!isWanted) return;
      if (answer !== undefined) latest.current(answer);
      timer = window.setTimeout(poll, interval);
    };
    void poll(true);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [url, interval, key]);
}

export function Home() {
  const [choices, setChoices] = useState<Choices | Error>();
  const [recording, setRecording] = useState<Recording | null>();
  const [pending, setPending] = useState<string>();
  const [fault, setFault] = useState<string>();
  usePolling("api/choices", CHOICES_POLL_MS, `${recording?.saved} ${recording?.isOver}`, setChoices);
  usePolling<Recording | null>("api/recording", RECORDING_POLL_MS, pending, (answer) => {
    if (!(answer instanceof Error)) setRecording(answer);
  });
  const order: Order = async (name, parameters = {}) => {
    setPending(name);
    setFault(undefined);
    const answer = await ask<Recording>(`api/${name}?${new URLSearchParams(parameters)}`, "POST").catch(
      (error: Error) => void setFault(error.message),
    );
    if (answer) setRecording(answer);
    setPending(undefined);
    return answer;
  };
  const problem = fault ?? (choices instanceof Error ? choices.message : recording?.fault);
  const known = choices instanceof Error || recording === undefined ? undefined : choices;
  return (
    <main class="home" aria-busy={choices === undefined || pending !== undefined}>
      <div class="title">
        <h1 class="brand">clrscope</h1>
        <span class="quiet gap">{known?.folder}</span>
        <button onClick={toggleTheme}>Theme</button>
      </div>
      {problem && (
        <p class="warning" role="alert">
          {problem}
        </p>
      )}
      {recording && <Controls recording={recording} isBusy={pending !== undefined} order={order} />}
      {known && (!recording || recording.isOver) && (
        <Picker choices={known} isBusy={pending !== undefined} order={order} />
      )}
      {known && (
        <section class="card">
          <h2>Recent snapshots</h2>
          {known.snapshots.length === 0 && <p class="quiet">This folder has none yet.</p>}
          {known.snapshots.map(({ name, bytes, time }) => (
            <a key={name} class="choice" href={addressOf(name)}>
              <span class="gap">{name}</span>
              <span class="quiet">{amount(bytes, "bytes")}</span>
              <span class="quiet">{time}</span>
            </a>
          ))}
        </section>
      )}
    </main>
  );
}
