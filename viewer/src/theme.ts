// Light or dark, and the theme's colours for what is drawn on a canvas.

import { useEffect, useState } from "preact/hooks";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function apply(theme: string | null) {
  document.documentElement.dataset.theme = theme ?? (prefersDark.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}

// Each viewer has a port of its own, and only a cookie is shared between ports.
const chosen = () => /clrscope-theme=(dark|light)/.exec(document.cookie)?.[1] ?? null;

apply(chosen());
prefersDark.addEventListener("change", () => apply(chosen()));

export function toggleTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  document.cookie = `clrscope-theme=${theme}; path=/; max-age=31536000; samesite=strict`;
  apply(theme);
}

export type Colours = (name: string) => string;

function colours(): Colours {
  const style = getComputedStyle(document.documentElement);
  const known = new Map<string, string>();
  return (name) => known.get(name) ?? known.set(name, style.getPropertyValue(`--${name}`)).get(name) ?? "";
}

export function useColours(): Colours {
  const [current, setCurrent] = useState(colours);
  useEffect(() => {
    const update = () => setCurrent(colours);
    addEventListener("themechange", update);
    return () => removeEventListener("themechange", update);
  }, []);
  return current;
}
