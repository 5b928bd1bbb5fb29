// A table whose rows can be reached with the keyboard.

import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { amount, percent } from "../format";
import { useKeys } from "../keys";
import type { Unit } from "../types";

export interface Column<T> {
  title: ComponentChildren;
  cell: (row: T) => ComponentChildren;
  /** In characters. The one column without a width takes the rest, and reads from the left. */
  width?: number;
  isText?: boolean;
}

interface Props<T> {
  label: string;
  columns: (Column<T> | false)[];
  rows: T[];
  /** The index of the selected row. Only a table that has one takes the arrow keys. */
  selected?: number;
  onSelect?: (index: number) => void;
  /** Called when a key would move past the first or the last row. */
  onLeave?: (by: number) => void;
  onOpen?: (row: T) => void;
  /** Whether one click opens a row, and not only two. */
  opensOnClick?: boolean;
}

export function Table<T>({
  label,
  columns,
  rows,
  selected,
  onSelect,
  onLeave,
  onOpen,
  opensOnClick,
}: Props<T>) {
  const shown = columns.filter((column) => column !== false);
  const body = useRef<HTMLTableSectionElement>(null);
  const row = selected === undefined ? undefined : rows[selected];
  const move = (by: number) => () => {
    const next = Math.max(0, Math.min(rows.length - 1, (selected ?? 0) + by));
    if (next === selected) onLeave?.(by);
    else onSelect?.(next);
  };
  const moves = {
    ArrowDown: 1,
    j: 1,
    ArrowUp: -1,
    k: -1,
    PageDown: 20,
    PageUp: -20,
    End: Infinity,
    Home: -Infinity,
  };
  useKeys(
    selected === undefined
      ? {}
      : {
          ...Object.fromEntries(Object.entries(moves).map(([key, by]) => [key, move(by)])),
          Enter: () => row && onOpen?.(row),
        },
  );
  useEffect(() => {
    if (selected) body.current?.children[selected]?.scrollIntoView({ block: "nearest" });
  }, [selected]);
  const style = (column: Column<T>) => (column.width === undefined || column.isText ? "text" : "number");
  return (
    <table aria-label={label} class={onOpen ? "opens" : ""}>
      <thead>
        <tr>
          {shown.map((column, index) => (
            <th key={index} class={style(column)} style={{ width: column.width && `${column.width}ch` }}>
              {column.title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody ref={body}>
        {rows.map((each, index) => (
          <tr
            key={index}
            aria-selected={index === selected}
            onClick={() => {
              onSelect?.(index);
              if (opensOnClick) onOpen?.(each);
            }}
            onDblClick={() => !opensOnClick && onOpen?.(each)}
          >
            {shown.map((column, place) => (
              <td key={place} class={style(column)}>
                {column.cell(each)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** A weight and its share, over a bar. */
export function Share({ value, total, unit }: { value: number; total: number; unit: Unit }) {
  if (value === 0) return null;
  return (
    <span class="share" style={{ "--part": percent(value, total) }}>
      <span>{amount(value, unit)}</span>
      <span class="quiet">{percent(value, total)}</span>
    </span>
  );
}

export const SHARE_WIDTH = 19;
