// What a view shows in place of its data: that it is on its way, that there is none, or why it failed.

import type { ComponentChildren } from "preact";
import { context, FILTERS, go, noFilters } from "../address";
import type { Answer } from "../api";

const hasFilters = () => context().some(([name]) => FILTERS.includes(name) && name !== "define");

export function Empty({ children }: { children: ComponentChildren }) {
  return (
    <div class="empty">
      <p>{hasFilters() ? "Nothing passes these filters." : children}</p>
      {hasFilters() && <button onClick={() => go(noFilters())}>Clear the filters</button>}
    </div>
  );
}

export function Loaded<T>({
  answer,
  children,
}: {
  answer: Answer<T>;
  children: (data: T) => ComponentChildren;
}) {
  if (answer.error !== undefined) {
    return (
      <div class="empty error" role="alert">
        <p>{answer.error}</p>
        {context().length > 0 && (
          <button onClick={() => go({ ...noFilters(), define: null, measure: null, per: null })}>
            Start over
          </button>
        )}
      </div>
    );
  }
  return (
    <div class="loaded" aria-busy={answer.isLoading}>
      {answer.data === undefined ? <p class="empty">Loading…</p> : children(answer.data)}
    </div>
  );
}
