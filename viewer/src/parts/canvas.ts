// What the views that draw for themselves share.

import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** An element's size, kept up to date. */
export function useSize<T extends HTMLElement>() {
  const element = useRef<T>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const observer = new ResizeObserver(
      ([entry]) => entry && setSize({ width: entry.target.clientWidth, height: entry.target.clientHeight }),
    );
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return [element, size] as const;
}

/** Clears a canvas to a size in CSS pixels, and keeps it sharp on any screen. */
export function prepare(canvas: HTMLCanvasElement | null, width: number, height: number) {
  const pen = canvas?.getContext("2d");
  if (!canvas || !pen) return null;
  [canvas.width, canvas.height] = [
    Math.round(width * devicePixelRatio),
    Math.round(height * devicePixelRatio),
  ];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

/** As much of the start of a text as fits. */
export function fit(pen: CanvasRenderingContext2D, text: string, width: number): string {
  const needed = pen.measureText(text).width;
  if (needed <= width) return text;
  const length = Math.floor((text.length * width) / needed) - 2;
  return length < 2 ? "" : `${text.slice(0, length)}…`;
}
