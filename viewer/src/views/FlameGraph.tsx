// Roots are at the top. With `diff`, frames are coloured by how they changed.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { urlOf, useAnswer } from "../api";
import { amount, difference, percent, splitName } from "../format";
import { useKeys } from "../keys";
import { fit, prepare, useSize } from "../parts/canvas";
import { Empty, Loaded } from "../parts/Loaded";
import { MethodActions, methodKeys, Name } from "../parts/Name";
import { Search, searchText } from "../parts/Search";
import { CopyStack } from "../parts/Stack";
import { type LoadedTree, useTree, useTreeState } from "../parts/useTree";
import { type Colours, useColours } from "../theme";
import type { TreeNode } from "../types";

const ROW = 19;
type Box = { node: TreeNode; x: number; width: number; depth: number; isAboveZoom: boolean };

function layOut(tree: LoadedTree, zoom: number | null, width: number): Box[] {
  const path = tree.path(zoom).toReversed();
  const boxes = path.map((node, depth) => ({ node, x: 0, width, depth, isAboveZoom: node.id !== zoom }));
  const scale = width / (path.at(-1)?.total ?? tree.total);
  const due = [{ id: zoom, x: 0, depth: path.length }];
  for (let next = due.pop(); next; next = due.pop()) {
    let x = next.x;
    for (const node of tree.callees(next.id).filter((callee) => callee.total * scale >= 0.5)) {
      boxes.push({ node, x, width: node.total * scale, depth: next.depth, isAboveZoom: false });
      due.push({ id: node.id, x, depth: next.depth + 1 });
      x += node.total * scale;
    }
  }
  return boxes;
}

/** The name of its colour, and how strongly to use it. */
function tint({ kind, change, name }: TreeNode, search: string): [string, number] {
  if (search) return name.toLowerCase().includes(search) ? ["match", 1] : ["marker", 0.5];
  if (!change) return [kind, 0.8 + (name.length % 5) * 0.05];
  const size = Math.abs(change.after - change.before) / Math.max(change.after, change.before);
  return change.significant
    ? [change.after > change.before ? "slower" : "faster", 0.35 + 0.65 * size]
    : ["marker", 0.7];
}

function draw(pen: CanvasRenderingContext2D, boxes: Box[], top: number, height: number, colours: Colours) {
  const search = searchText().toLowerCase();
  for (const { node, x, width, depth, isAboveZoom } of boxes) {
    const [y, [colour, strength]] = [depth * ROW - top, tint(node, search)];
    if (y < -ROW || y > height) continue;
    [pen.fillStyle, pen.globalAlpha] = [colours(colour), isAboveZoom ? strength / 2 : strength];
    pen.fillRect(x, y, Math.max(width - 1, 0.5), ROW - 1);
    if (width < 30) continue;
    [pen.fillStyle, pen.globalAlpha] = [colours("text"), 1];
    const label =
      pen.measureText(node.name).width < width - 8 ? node.name : fit(pen, splitName(node.name)[1], width - 8);
    pen.fillText(label, x + 4, y + ROW / 2);
  }
}

function Matched() {
  const { data } = useAnswer<number>(urlOf("matched", { search: searchText() }));
  return <span class="quiet">{data !== undefined && `${percent(data, 100)} matches`}</span>;
}

function Graph({ tree }: { tree: LoadedTree }) {
  const [frame, { width, height }] = useSize<HTMLDivElement>();
  const [canvas, colours] = [useRef<HTMLCanvasElement>(null), useColours()];
  const [zoom, setZoom] = useTreeState<number | null>(tree, () => null);
  const [[hovered, setHovered], [top, setTop]] = [
    useTreeState<TreeNode | undefined>(tree, () => undefined),
    useState(0),
  ];
  const boxes = useMemo(() => layOut(tree, zoom, width), [tree, zoom, width]);
  useLayoutEffect(() => {
    const pen = prepare(canvas.current, width, height);
    if (pen) draw(pen, boxes, top, height, colours);
  });
  const zoomTo = (id: number | null | undefined) => {
    if (id === undefined) return;
    if (id !== null) tree.load(id);
    setZoom(id);
    setHovered(undefined);
  };
  const zoomed = tree.nodes.get(zoom ?? -1);
  const siblings = tree.callees(zoomed?.parent ?? null).filter((node) => node.total > 0);
  const sibling = (by: number) => () =>
    zoomTo(siblings[siblings.findIndex((node) => node.id === zoom) + by]?.id);
  const shown = hovered ?? zoomed;
  useKeys({
    ...methodKeys(shown?.name),
    "0": () => zoomTo(null),
    ArrowUp: () => zoomTo(zoomed?.parent),
    ArrowDown: () => zoomTo(tree.callees(zoom).find((node) => node.total > 0)?.id),
    ArrowLeft: sibling(-1),
    ArrowRight: sibling(1),
  });
  const under = ({ offsetX: x, offsetY: y }: MouseEvent) =>
    boxes.find((box) => box.depth === Math.floor((y + top) / ROW) && x >= box.x && x < box.x + box.width)
      ?.node;
  const depth = boxes.reduce((deepest, box) => Math.max(deepest, box.depth + 1), 0);
  return (
    <>
      <div class="tools">
        <Search />
        {searchText() && <Matched />}
        <button disabled={zoom === null} onClick={() => zoomTo(null)}>
          Zoom out
        </button>
        <MethodActions name={zoomed?.name} />
        <CopyStack frames={tree.path(shown?.id ?? null).map((node) => node.name)} />
        <span class="gap" />
        {(tree.callees(null)[0]?.change
          ? ["slower", "faster"]
          : ["user", "framework", "native", "kernel"]
        ).map((kind) => (
          <span key={kind} class="key" style={{ "--colour": `var(--${kind})` }}>
            {kind}
          </span>
        ))}
      </div>
      <div class="scrolls flame" ref={frame} onScroll={(event) => setTop(event.currentTarget.scrollTop)}>
        <div style={{ height: `${depth * ROW}px` }}>
          <canvas
            ref={canvas}
            role="img"
            aria-label="Flame graph"
            onMouseMove={(event) => under(event) !== hovered && setHovered(under(event))}
            onMouseLeave={() => setHovered(undefined)}
            onClick={(event) => zoomTo(under(event)?.id)}
          />
        </div>
      </div>
      <div class="status" role="status">
        {shown ? (
          <Name {...shown} />
        ) : (
          <span class="quiet">Point at a frame for its weight, and click it to zoom.</span>
        )}
        {shown &&
          `${amount(shown.total, tree.unit)} (${percent(shown.total, tree.total)}), self ${amount(shown.own, tree.unit)}`}
        {shown?.change && `, change ${difference(shown.change, tree.unit)}`}
      </div>
    </>
  );
}

export function FlameGraph({ diff }: { diff?: boolean }) {
  const answer = useTree({ diff: diff ? 1 : undefined });
  return (
    <Loaded answer={answer}>
      {(tree) =>
        tree.total > 0 ? <Graph tree={tree} /> : <Empty>Nothing of this measure was recorded.</Empty>
      }
    </Loaded>
  );
}
