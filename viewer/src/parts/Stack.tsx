import { useState } from "preact/hooks";
import { useKeys } from "../keys";
import { MethodLink } from "./Name";

/** Takes the frames from the leaf to the root, as an exception prints them. */
export function CopyStack({ frames, hasKey = true }: { frames: string[]; hasKey?: boolean }) {
  const [copied, setCopied] = useState("");
  const text = frames.map((frame) => `   at ${frame}`).join("\n");
  const copy = () => void navigator.clipboard.writeText(text).then(() => setCopied(text));
  useKeys({ c: hasKey && text ? copy : undefined });
  return (
    <button disabled={!text} onClick={copy} title="Copy the stack (c)">
      {text && copied === text ? "Copied" : "Copy stack"}
    </button>
  );
}

export function Stack({ frames }: { frames: string[] }) {
  return (
    <ol class="stack">
      {frames.map((frame, index) => (
        <li key={index} class={/^(System\.|Microsoft\.|Interop\.|\[|[^.]*$)/.test(frame) ? "quiet" : ""}>
          <MethodLink name={frame} />
        </li>
      ))}
    </ol>
  );
}
