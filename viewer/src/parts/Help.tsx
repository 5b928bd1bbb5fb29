import type { RefObject } from "preact";

const SHEET: [string, [string, string][]][] = [
  [
    "Anywhere",
    [
      ["1 … 6", "Open a view"],
      ["[ ]", "Previous or next view"],
      ["/", "Search"],
      ["r", "Remove all filters"],
      ["t", "Light or dark"],
      ["?", "This sheet"],
    ],
  ],
  [
    "Tables and the tree",
    [
      ["↑ ↓", "Move (or k, j)"],
      ["← →", "Collapse or expand"],
      ["h", "Expand the hot path"],
      ["Enter", "Open the row"],
    ],
  ],
  [
    "A method",
    [
      ["m", "Callers, callees and source"],
      ["f", "Focus on it"],
      ["x", "Hide it"],
      ["c", "Copy its stack"],
    ],
  ],
  [
    "Flame graph",
    [
      ["Click", "Zoom to a frame"],
      ["↑ ↓ ← →", "Move the zoom"],
      ["0", "Zoom out"],
    ],
  ],
  [
    "Timeline",
    [
      ["Drag", "Filter to a range"],
      ["Click", "See a stack, or pick a thread"],
      ["+ −", "Zoom (or Ctrl and the wheel)"],
      ["← →", "Pan (or Shift and drag)"],
      ["z", "Zoom to the range"],
      ["0", "Show all"],
    ],
  ],
];

export function Help({ dialog }: { dialog: RefObject<HTMLDialogElement | null> }) {
  return (
    <dialog ref={dialog} aria-label="Keys" onClick={() => dialog.current?.close()}>
      <div class="sheet">
        {SHEET.map(([title, keys]) => (
          <section key={title}>
            <h2>{title}</h2>
            {keys.map(([key, action]) => (
              <p key={key}>
                <kbd>{key}</kbd> {action}
              </p>
            ))}
          </section>
        ))}
      </div>
    </dialog>
  );
}
