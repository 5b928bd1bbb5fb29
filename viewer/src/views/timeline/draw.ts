// Draws the tracks. They may be from a span other than the one on screen, so panning never waits.

import { fit } from "../../parts/canvas";
import type { Colours } from "../../theme";
import type { Choice, ThreadRow, Tracks } from "../../types";
import { headHeight, LABELS, ROW, RULER, type Span, summaries, TRACK } from "./layout";

export interface Scene {
  tracks: Tracks;
  activities: Choice[];
  colours: Colours;
  width: number;
  height: number;
  view: Span;
  /** How far the threads are scrolled. */
  top: number;
  range: Span | undefined;
  marked: { row: number; span: Span } | undefined;
}

type Pen = CanvasRenderingContext2D;

const xOf = ({ view: [start, end], width }: Scene, time: number) =>
  LABELS + ((time - start) / (end - start)) * (width - LABELS);
const xOfColumn = (scene: Scene, column: number) =>
  xOf(
    scene,
    scene.tracks.start + (column * (scene.tracks.end - scene.tracks.start)) / scene.tracks.cpu.length,
  );
const yOf = (scene: Scene, index: number) =>
  headHeight(scene.tracks) + (scene.tracks.first + index) * ROW - scene.top;

function fill(pen: Pen, colour: string, left: number, top: number, right: number, bottom: number) {
  pen.fillStyle = colour;
  pen.fillRect(left, top, right - left, bottom - top);
}

/** Passes on each run of equal letters. */
function forRuns(letters: string, visit: (letter: string, start: number, end: number) => void) {
  for (const run of letters.matchAll(/(.)\1*/g))
    visit(run[0].charAt(0), run.index, run.index + run[0].length);
}

function drawThread(pen: Pen, scene: Scene, { track, isPicked }: ThreadRow, y: number) {
  pen.globalAlpha = isPicked ? 1 : 0.3;
  forRuns(track.activities, (letter, start, end) => {
    const activity = scene.activities[letter.charCodeAt(0) - "a".charCodeAt(0)];
    if (activity)
      fill(
        pen,
        scene.colours(activity.name),
        xOfColumn(scene, start),
        y + 2,
        xOfColumn(scene, end),
        y + ROW - 2,
      );
  });
  // Short bursts of work would otherwise vanish among the waits around them.
  forRuns(track.running, (digit, start, end) => {
    const height = (Number(digit) / 9) * (ROW - 4);
    if (height > 0)
      fill(
        pen,
        scene.colours("running"),
        xOfColumn(scene, start),
        y + ROW - 2 - height,
        xOfColumn(scene, end),
        y + ROW - 2,
      );
  });
  pen.globalAlpha = 1;
}

function drawRuler(pen: Pen, scene: Scene) {
  const [start, end] = scene.view;
  const rough = ((end - start) * 110) / (scene.width - LABELS);
  const step =
    [1, 2, 5, 10]
      .map((factor) => factor * 10 ** Math.floor(Math.log10(rough)))
      .find((size) => size >= rough) ?? rough;
  for (let tick = Math.ceil(start / step); tick * step <= end; tick++) {
    const x = Math.round(xOf(scene, tick * step));
    fill(pen, scene.colours("line"), x, 4, x + 1, headHeight(scene.tracks));
    pen.fillStyle = scene.colours("quiet");
    pen.fillText(
      `${((tick * step) / 1e3).toFixed(Math.max(0, 3 - Math.floor(Math.log10(step))))} s`,
      x + 4,
      RULER / 2,
    );
  }
}

function drawLabels(pen: Pen, scene: Scene) {
  const { tracks, colours } = scene;
  const hasProcesses = new Set(tracks.threads.map((thread) => thread.process)).size > 1;
  const label = (text: string, detail: string, y: number, colour: string) => {
    const detailWidth = pen.measureText(detail).width;
    pen.fillStyle = colours(colour);
    pen.fillText(fit(pen, text, LABELS - 26 - detailWidth), 10, y);
    pen.fillStyle = colours("quiet");
    pen.fillText(detail, LABELS - 10 - detailWidth, y);
  };
  fill(pen, colours("surface"), 0, 0, LABELS, scene.height);
  tracks.threads.forEach((thread, index) => {
    const y = yOf(scene, index);
    const startsProcess = hasProcesses && thread.process !== tracks.threads[index - 1]?.process;
    if (startsProcess && y >= headHeight(tracks)) fill(pen, colours("quiet"), 0, y, scene.width, y + 1);
    const name = startsProcess ? thread.process : thread.kind === "main" ? "Main" : thread.name || "Thread";
    label(name, String(thread.tid), y + ROW / 2, thread.isPicked ? "text" : "quiet");
  });
  fill(pen, colours("surface"), 0, 0, LABELS, headHeight(tracks));
  summaries(tracks).forEach(({ title, top, describe, colour }, index) =>
    label(
      title,
      colour === "lock" || colour === "gc" ? "" : `up to ${describe(top)}`,
      RULER + (index + 0.5) * TRACK,
      "text",
    ),
  );
}

export function draw(pen: Pen, scene: Scene) {
  const { tracks, colours, width, height, range, marked } = scene;
  tracks.threads.forEach((thread, index) => drawThread(pen, scene, thread, yOf(scene, index)));
  const markedIndex = tracks.threads.findIndex((thread) => thread.row === marked?.row);
  if (marked && markedIndex >= 0) {
    const [left = 0, right = 0] = marked.span.map((time) => xOf(scene, time));
    [pen.strokeStyle, pen.lineWidth] = [colours("text"), 2];
    pen.strokeRect(left - 1, yOf(scene, markedIndex) + 1, right - left + 2, ROW - 2);
  }
  fill(pen, colours("surface"), 0, 0, width, headHeight(tracks));
  drawRuler(pen, scene);
  summaries(tracks).forEach(({ values, top, colour }, index) => {
    const bottom = RULER + (index + 1) * TRACK;
    pen.beginPath();
    values.forEach((value, column) => {
      const [left, size] = [
        xOfColumn(scene, column),
        value > 0 ? Math.max((value / top) * (TRACK - 5), 1.5) : 0,
      ];
      pen.rect(left, bottom - size, xOfColumn(scene, column + 1) - left, size);
    });
    pen.fillStyle = colours(colour);
    pen.fill();
    fill(pen, colours("line"), 0, bottom, width, bottom + 1);
  });
  if (range) {
    const [left, right] = [xOf(scene, range[0]), xOf(scene, range[1])];
    pen.globalAlpha = 0.6;
    fill(pen, colours("surface"), 0, RULER, Math.max(left, 0), height);
    fill(pen, colours("surface"), Math.min(right, width), RULER, width, height);
    pen.globalAlpha = 1;
    for (const x of [left, right]) fill(pen, colours("accent"), x - 0.5, 0, x + 0.5, height);
  }
  drawLabels(pen, scene);
}
