import { amount, time } from "../format";
import { useKeys } from "../keys";
import { callColumns } from "../parts/calls";
import { Empty, Loaded } from "../parts/Loaded";
import { MethodActions, methodKeys, Name, openMethod } from "../parts/Name";
import { CopyStack } from "../parts/Stack";
import { Share, SHARE_WIDTH, Table } from "../parts/Table";
import { type LoadedTree, useTree, useTreeState } from "../parts/useTree";
import type { TreeNode } from "../types";

const MAX_INDENT = 45;
const INDENT_PIXELS = 12;

/** From a node down its heaviest callees, for as long as one outweighs its caller's own work. */
function hotPath(tree: LoadedTree, from: TreeNode | undefined): TreeNode[] {
  const path: TreeNode[] = [];
  for (let node = from; node;) {
    path.push(node);
    const [heaviest]: TreeNode[] = tree.callees(node.id);
    node = heaviest && heaviest.total > node.own ? heaviest : undefined;
  }
  return path;
}

function visibleRows(tree: LoadedTree, open: Set<number>) {
  const rows: { node: TreeNode; depth: number }[] = [];
  const due = tree
    .callees(null)
    .map((node) => ({ node, depth: 0 }))
    .toReversed();
  for (let row = due.pop(); row; row = due.pop()) {
    const depth = row.depth + 1;
    rows.push(row);
    if (open.has(row.node.id))
      due.push(
        ...tree
          .callees(row.node.id)
          .map((node) => ({ node, depth }))
          .toReversed(),
      );
  }
  return rows;
}

function Rows({ tree }: { tree: LoadedTree }) {
  const expanded = (path: TreeNode[], before: Iterable<number>) => ({
    open: new Set([...before, ...path.slice(0, -1).map((node) => node.id)]),
    selected: path.at(-1)?.id ?? null,
  });
  const [{ open, selected }, setState] = useTreeState(tree, () =>
    expanded(hotPath(tree, tree.callees(null)[0]), []),
  );
  const [rows, node] = [visibleRows(tree, open), tree.nodes.get(selected ?? -1)];
  const setOpen = (target: TreeNode, isOpen: boolean) => {
    if (isOpen && tree.callees(target.id).length < target.callees) tree.load(target.id);
    setState({
      open: new Set(isOpen ? [...open, target.id] : [...open].filter((id) => id !== target.id)),
      selected: target.id,
    });
  };
  const select = (id: number | null | undefined) => setState({ open, selected: id ?? selected });
  const expandHotPath = () => {
    const start = node && tree.callees(node.id)[0];
    if (node && start) setState(expanded([node, ...hotPath(tree, start)], open));
  };
  useKeys({
    ...methodKeys(node?.name),
    h: expandHotPath,
    ArrowRight: () =>
      node && (open.has(node.id) ? select(tree.callees(node.id)[0]?.id) : setOpen(node, true)),
    ArrowLeft: () => node && (open.has(node.id) ? setOpen(node, false) : select(node.parent)),
  });
  const hasAwaits = tree.callees(null).some((root) => root.awaited > 0);
  const method = ({ node: each, depth }: (typeof rows)[number]) => (
    <span class="branch" style={{ paddingLeft: `${Math.min(depth, MAX_INDENT) * INDENT_PIXELS}px` }}>
      <button
        class="twist"
        tabIndex={-1}
        aria-label="Callees"
        aria-expanded={open.has(each.id)}
        disabled={each.callees === 0}
        onDblClick={(event) => event.stopPropagation()}
        onClick={(event) => {
          event.stopPropagation();
          setOpen(each, !open.has(each.id));
        }}
      />
      {depth > MAX_INDENT && <span class="tag">{depth}</span>}
      <Name {...each} />
      {each.inlined && <span class="tag">inlined</span>}
    </span>
  );
  if (rows.length === 0) return <Empty>Nothing of this measure was recorded.</Empty>;
  return (
    <>
      <div class="tools">
        <button onClick={expandHotPath} title="Follow the heaviest calls from the selected one (h)">
          Hot path
        </button>
        <MethodActions name={node?.name} />
        <CopyStack frames={tree.path(selected).map((frame) => frame.name)} />
        <span class="gap" />
        <span class="quiet">{amount(tree.total, tree.unit)} in all</span>
      </div>
      <div class="scrolls">
        <Table
          label="Call tree"
          rows={rows}
          selected={rows.findIndex((row) => row.node.id === selected)}
          onSelect={(index) => select(rows[index]?.node.id)}
          onOpen={(row) => openMethod(row.node.name)}
          columns={[
            { title: "Total", width: SHARE_WIDTH, cell: (row) => <Share value={row.node.total} {...tree} /> },
            { title: "Self", width: 11, cell: (row) => row.node.own > 0 && amount(row.node.own, tree.unit) },
            ...callColumns(rows, (row) => row.node, tree.unit),
            hasAwaits && {
              title: "Await",
              width: 11,
              cell: (row) => row.node.awaited > 0 && <span class="quiet">{time(row.node.awaited)}</span>,
            },
            { title: "Method", cell: method },
          ]}
        />
      </div>
    </>
  );
}

export function CallTree() {
  return <Loaded answer={useTree()}>{(tree) => <Rows tree={tree} />}</Loaded>;
}
