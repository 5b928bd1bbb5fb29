// A method's name, and the things that can be done with one.

import { adding, go } from "../address";
import { splitName } from "../format";
import type { Keys } from "../keys";
import type { MethodKind } from "../types";
import { Link } from "./Link";

const details = (name: string) => ({ view: "method", of: name, search: null });

/** When space runs out, the namespace gives way first. */
export function Name({ name, kind }: { name: string; kind?: MethodKind }) {
  const [namespace, method] = splitName(name);
  return (
    <span class={`name ${kind ?? ""}`} title={name}>
      <span class="namespace">{namespace}</span>
      <span class="method">{method}</span>
    </span>
  );
}

export function MethodLink({ name, kind }: { name: string; kind?: MethodKind }) {
  return (
    <Link to={details(name)} class="plain">
      <Name name={name} kind={kind} />
    </Link>
  );
}

export const openMethod = (name: string) => go(details(name));

export function methodKeys(name: string | undefined): Keys {
  if (name === undefined) return {};
  return { m: () => openMethod(name), f: () => go({ focus: name }), x: () => go(adding("hide", `=${name}`)) };
}

export function MethodActions({
  name,
  hasDetails = true,
}: {
  name: string | undefined;
  hasDetails?: boolean;
}) {
  const keys = methodKeys(name);
  return (
    <>
      {hasDetails && (
        <button disabled={!keys.m} onClick={keys.m} title="Callers, callees and source (m)">
          Details
        </button>
      )}
      <button disabled={!keys.f} onClick={keys.f} title="Keep only this method and what it calls (f)">
        Focus
      </button>
      <button disabled={!keys.x} onClick={keys.x} title="Leave out this method and what it calls (x)">
        Hide
      </button>
    </>
  );
}
