import type { ComponentChildren } from "preact";
import { type Changes, changed, go } from "../address";

interface Props {
  to: Changes;
  children: ComponentChildren;
  class?: string;
  title?: string;
  isCurrent?: boolean;
}

/** A real link, so that it opens in a new tab too. */
export function Link({ to, children, isCurrent, ...rest }: Props) {
  const follow = (event: MouseEvent) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(to);
  };
  return (
    <a href={changed(to)} onClick={follow} aria-current={isCurrent ? "page" : undefined} {...rest}>
      {children}
    </a>
  );
}
