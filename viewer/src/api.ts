// Asks the server, which does all the analysis.

import { useEffect, useRef, useState } from "preact/hooks";
import { context } from "./address";

export type Parameters = Record<string, string | number | null | undefined>;

export interface Answer<T> {
  /** The last one that came, which stays while the next is on its way. */
  data: T | undefined;
  error: string | undefined;
  isLoading: boolean;
}

export function urlOf(question: string, parameters: Parameters = {}): string {
  const query = new URLSearchParams(context());
  for (const [name, value] of Object.entries(parameters)) {
    if (value === null) query.delete(name);
    else if (value !== undefined && value !== "") query.set(name, String(value));
  }
  return `api/${question}?${query}`;
}

export async function ask<T>(url: string, method = "GET"): Promise<T> {
  const response = await fetch(url, { method }).catch(() => {
    throw new Error("clrscope has stopped. Run `clrscope view` again, and open the address that it prints");
  });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as T;
}

/** One question is out at a time, and then only the newest is asked, so panning never builds a queue. */
export function useAnswer<T>(url: string): Answer<T> {
  const [last, setLast] = useState<{ url?: string; data?: T; error?: string }>({});
  const isAsking = useRef(false);
  useEffect(() => {
    if (isAsking.current || last.url === url) return;
    isAsking.current = true;
    const finish = (result: { data?: T; error?: string }) => {
      isAsking.current = false;
      setLast({ url, ...result });
    };
    ask<T>(url).then(
      (data) => finish({ data }),
      (error: Error) => finish({ error: error.message }),
    );
  }, [url, last]);
  return { data: last.data, error: last.error, isLoading: last.url !== url };
}
