// A track for each thread, below those of the whole process.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { adding, between, current, go, removing } from "../../address";
import { ask, urlOf, useAnswer } from "../../api";
import { instant } from "../../format";
import { useKeys } from "../../keys";
import { prepare, useSize } from "../../parts/canvas";
import { Link } from "../../parts/Link";
import { Loaded } from "../../parts/Loaded";
import { useColours } from "../../theme";
import type { About, Moment, Tracks } from "../../types";
import { draw } from "./draw";
import { clamp, headHeight, LABELS, panned, ROW, RULER, type Span, summaries, TRACK, zoomed } from "./layout";
import { MomentPanel } from "./MomentPanel";

const CLICK_PIXELS = 4;
const ROWS_AHEAD = 10;

function spanOf(
  start: string | null | undefined,
  end: string | null | undefined,
  scale: number,
  duration: number,
): Span {
  return [(Number(start) || 0) * scale, Number(end) * scale || duration];
}

/** The span on screen. It reaches the address once it rests, since browsers limit how often that may change. */
function useView(duration: number): [Span, (span: Span) => void] {
  const [moving, setMoving] = useState<Span>();
  useEffect(() => {
    if (!moving) return;
    const timer = setTimeout(() => {
      go(
        { zoom: moving[1] - moving[0] < duration ? moving.map((time) => time.toFixed(3)).join(",") : null },
        true,
      );
      setMoving(undefined);
    }, 200);
    return () => clearTimeout(timer);
  }, [moving, duration]);
  const [start, end] = current().get("zoom")?.split(",") ?? [];
  return [
    moving ?? clamp(spanOf(start, end, 1, duration), duration),
    (span) => setMoving(clamp(span, duration)),
  ];
}

export function Timeline({ about }: { about: About }) {
  const [frame, { width, height }] = useSize<HTMLDivElement>();
  const [canvas, colours] = [useRef<HTMLCanvasElement>(null), useColours()];
  const [view, setView] = useView(about.duration);
  const [[top, setTop], [pointed, setPointed]] = [useState(0), useState("")];
  const [drag, setDrag] = useState<{ x: number; to: number; view: Span; pans: boolean }>();
  const [picked, setPicked] = useState<{ row: number; moment: Moment }>();
  const first = Math.max(0, Math.floor(top / ROW / ROWS_AHEAD - 1) * ROWS_AHEAD);
  const columns = Math.max(Math.floor(width - LABELS), 100);
  const answer = useAnswer<Tracks>(
    urlOf("tracks", {
      start: view[0],
      end: view[1],
      columns,
      first,
      count: Math.ceil(height / ROW) + 3 * ROWS_AHEAD,
    }),
  );
  const tracks = answer.data;

  const timeAt = (x: number) => view[0] + (Math.max(x - LABELS, 0) / columns) * (view[1] - view[0]);
  const threadAt = (y: number) =>
    tracks && y > headHeight(tracks)
      ? tracks.threads[Math.floor((y + top - headHeight(tracks)) / ROW) - tracks.first]
      : undefined;
  const isDragged = drag !== undefined && Math.abs(drag.to - drag.x) > CLICK_PIXELS;
  const filtered =
    current().has("from") || current().has("to")
      ? spanOf(current().get("from"), current().get("to"), 1e3, about.duration)
      : undefined;
  const range: Span | undefined =
    isDragged && !drag.pans
      ? [timeAt(Math.min(drag.x, drag.to)), timeAt(Math.max(drag.x, drag.to))]
      : filtered;
  useLayoutEffect(() => {
    const pen = prepare(canvas.current, width, height);
    const marked = picked && {
      row: picked.row,
      span: [picked.moment.start, picked.moment.start + picked.moment.duration] as Span,
    };
    if (pen && tracks && width > LABELS)
      draw(pen, { tracks, activities: about.activities, colours, width, height, view, top, range, marked });
  });

  const click = ({ offsetX: x, offsetY: y }: PointerEvent) => {
    const thread = threadAt(y);
    if (!thread) return;
    const tid = String(thread.tid);
    if (x < LABELS) return go((current().getAll("thread").includes(tid) ? removing : adding)("thread", tid));
    const question = urlOf("moment", {
      row: thread.row,
      time: timeAt(x),
      slack: (view[1] - view[0]) / columns,
    });
    ask<Moment | null>(question).then(
      (moment) => setPicked(moment ? { row: thread.row, moment } : undefined),
      (error: Error) => setPointed(error.message),
    );
  };
  const describe = ({ offsetX: x, offsetY: y }: PointerEvent) => {
    const [thread, column] = [threadAt(y), Math.floor(x - LABELS)];
    if (x < LABELS)
      return thread
        ? `${thread.name} (${thread.tid}), ${thread.kind} thread of ${thread.process}. Click to pick it.`
        : "";
    const summary = tracks && summaries(tracks)[Math.floor((y - RULER) / TRACK)];
    const activity = about.activities[(thread?.track.activities.charCodeAt(column) ?? 0) - "a".charCodeAt(0)];
    return [
      instant(timeAt(x)),
      thread?.name,
      activity?.title,
      summary && `${summary.title} ${summary.describe(summary.values[column] ?? 0)}`,
    ]
      .filter(Boolean)
      .join(" · ");
  };
  const move = (event: PointerEvent) => {
    setPointed(describe(event));
    if (drag) setDrag({ ...drag, to: event.offsetX });
    if (drag?.pans) setView(panned(drag.view, (drag.x - event.offsetX) / columns));
  };
  const release = (event: PointerEvent) => {
    if (drag && !isDragged) click(event);
    else if (drag && !drag.pans && range)
      go(between(Math.max(range[0], 0), Math.min(range[1], about.duration)));
    setDrag(undefined);
  };
  const wheel = (event: WheelEvent) => {
    const sideways = event.shiftKey
      ? event.deltaX + event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY)
        ? event.deltaX
        : 0;
    const zooms =
      event.ctrlKey || event.metaKey || (tracks !== undefined && event.offsetY < headHeight(tracks));
    if (!sideways && !zooms) return;
    event.preventDefault();
    setView(
      sideways
        ? panned(view, sideways / columns)
        : zoomed(view, Math.exp(event.deltaY / 300), timeAt(event.offsetX)),
    );
  };
  const actions = {
    "+": () => setView(zoomed(view, 0.5)),
    "-": () => setView(zoomed(view, 2)),
    "0": () => setView([0, about.duration]),
    z: filtered && (() => setView(zoomed(filtered, 1.1))),
  };
  useKeys({
    ...actions,
    "=": actions["+"],
    ArrowLeft: () => setView(panned(view, -0.2)),
    ArrowRight: () => setView(panned(view, 0.2)),
    ArrowUp: () => frame.current?.scrollBy(0, -3 * ROW),
    ArrowDown: () => frame.current?.scrollBy(0, 3 * ROW),
    Escape: () => setPicked(undefined),
  });

  const letters = new Set(tracks?.threads.flatMap((thread) => [...new Set(thread.track.activities)]));
  const seen = about.activities.filter((_, index) =>
    letters.has(String.fromCharCode("a".charCodeAt(0) + index)),
  );
  return (
    <>
      <div class="tools">
        <button onClick={actions["+"]} title="Zoom in (+, or Ctrl and the wheel)">
          +
        </button>
        <button onClick={actions["-"]} title="Zoom out (-)">
          −
        </button>
        <button onClick={actions.z} disabled={!filtered} title="Zoom to the range (z)">
          Range
        </button>
        <button onClick={actions["0"]} title="Show the whole recording (0)">
          All
        </button>
        <span class="gap" />
        {seen.map(({ name, title }) => (
          <Link
            key={name}
            to={about.isTimeline ? { ...adding("state", name), measure: "wall" } : {}}
            class="plain"
            title="Keep this state in the other views"
          >
            <span class="key" style={{ "--colour": `var(--${name})` }}>
              {title}
            </span>
          </Link>
        ))}
      </div>
      {answer.error !== undefined && <Loaded answer={answer}>{() => null}</Loaded>}
      <div class="split">
        <div
          class="scrolls timeline"
          ref={frame}
          aria-busy={answer.isLoading}
          onScroll={(event) => setTop(event.currentTarget.scrollTop)}
        >
          <div style={{ height: `${tracks ? headHeight(tracks) + tracks.threadCount * ROW : 0}px` }}>
            <canvas
              ref={canvas}
              role="img"
              aria-label="Timeline"
              onPointerDown={(event) => {
                event.currentTarget.setPointerCapture(event.pointerId);
                setDrag({
                  x: event.offsetX,
                  to: event.offsetX,
                  view,
                  pans: event.shiftKey || event.button === 1,
                });
              }}
              onPointerMove={move}
              onPointerUp={release}
              onPointerLeave={() => setPointed("")}
              onWheel={wheel}
            />
          </div>
        </div>
        {picked && (
          <MomentPanel
            moment={picked.moment}
            activities={about.activities}
            onClose={() => setPicked(undefined)}
          />
        )}
      </div>
      <div class="status" role="status">
        {pointed || (
          <span class="quiet">
            Drag to filter to a range. Click a track for its stack, or a name to pick the thread. Ctrl and the
            wheel zoom; Shift and drag pans.
          </span>
        )}
      </div>
    </>
  );
}
