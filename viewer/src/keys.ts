// Keyboard shortcuts.

import { useEffect, useRef } from "preact/hooks";

export type Keys = Record<string, (() => void) | undefined>;

/** They are off while the user types, and leave the browser's own shortcuts alone. */
export function useKeys(keys: Keys) {
  const latest = useRef(keys);
  latest.current = keys;
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      const target = event.target as HTMLElement;
      const isTyping =
        target.matches("input:not([type=checkbox]), select") ||
        (event.key === "Enter" && target.matches("a, button, summary"));
      if (isTyping && event.key === "Escape") target.blur();
      const action = Object.hasOwn(latest.current, event.key) ? latest.current[event.key] : undefined;
      if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog"))
        return;
      event.preventDefault();
      action();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}
