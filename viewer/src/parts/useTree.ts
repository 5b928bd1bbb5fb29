// A call tree, of which the server sends the heavy part at once and the rest on request.

import { useMemo, useState } from "preact/hooks";
import { type Answer, ask, type Parameters, urlOf, useAnswer } from "../api";
import type { Tree, TreeNode, Unit } from "../types";

export interface LoadedTree {
  unit: Unit;
  total: number;
  nodes: Map<number, TreeNode>;
  /** The heaviest first. `null` has the roots. */
  callees: (id: number | null) => TreeNode[];
  /** From a node to its root. */
  path: (id: number | null) => TreeNode[];
  /** Gets the finer detail below a node. */
  load: (id: number) => void;
  /** The same for as long as the ids mean the same. */
  identity: object;
}

export function useTree(parameters: Parameters = {}): Answer<LoadedTree> {
  const url = urlOf("tree", parameters);
  const { data: first, ...status } = useAnswer<Tree>(url);
  const [more, setMore] = useState<{ of?: Tree; parts: Map<number, TreeNode[]> }>({ parts: new Map() });
  const data = useMemo(() => {
    if (!first) return undefined;
    const parts = more.of === first ? more.parts : new Map<number, TreeNode[]>();
    const nodes = new Map([first.nodes, ...parts.values()].flat().map((node) => [node.id, node]));
    const callees = new Map<number | null, TreeNode[]>();
    for (const node of [...nodes.values()].toSorted((left, right) => left.id - right.id)) {
      if (!callees.get(node.parent)?.push(node)) callees.set(node.parent, [node]);
    }
    const path = (id: number | null) => {
      const found: TreeNode[] = [];
      for (let node = nodes.get(id ?? -1); node; node = nodes.get(node.parent ?? -1)) found.push(node);
      return found;
    };
    const add = (id: number, part: Tree) =>
      setMore((known) => ({
        of: first,
        parts: new Map([...(known.of === first ? known.parts : []), [id, part.nodes]]),
      }));
    // If this fails, so does the next question, and that one says why.
    const load = (id: number) =>
      void (
        parts.has(id) ||
        ask<Tree>(`${url}&root=${id}`).then(
          (part) => add(id, part),
          () => {},
        )
      );
    return {
      unit: first.unit,
      total: first.total,
      nodes,
      callees: (id: number | null) => callees.get(id) ?? [],
      path,
      load,
      identity: first,
    };
  }, [first, more, url]);
  return { data, ...status };
}

/** State that holds ids of a tree, and so starts afresh with each new one. */
export function useTreeState<T>(tree: LoadedTree, initial: () => T): [T, (value: T) => void] {
  const [state, setState] = useState<{ of: object; value: T }>();
  return [
    state?.of === tree.identity ? state.value : initial(),
    (value) => setState({ of: tree.identity, value }),
  ];
}
