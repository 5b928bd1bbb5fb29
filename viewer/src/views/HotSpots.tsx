import { useState } from "preact/hooks";
import { current } from "../address";
import { urlOf, useAnswer } from "../api";
import { count, time } from "../format";
import { useKeys } from "../keys";
import { callColumns } from "../parts/calls";
import { Link } from "../parts/Link";
import { Empty, Loaded } from "../parts/Loaded";
import { MethodActions, methodKeys, MethodLink, openMethod } from "../parts/Name";
import { Search, searchText } from "../parts/Search";
import { Share, SHARE_WIDTH, Table } from "../parts/Table";
import type { HotSpot, HotSpots as Answer } from "../types";

export const Unoptimised = ({ spot }: { spot: HotSpot }) =>
  spot.unoptimised > spot.own / 5 ? (
    <span class="tag" title="It ran before the JIT had optimised it, or in a Debug build">
      unoptimised
    </span>
  ) : null;

export function HotSpots() {
  const sort = current().get("sort") ?? "own";
  const answer = useAnswer<Answer>(urlOf("hot-spots", { sort, search: searchText() }));
  const [selected, setSelected] = useState(0);
  const name = answer.data?.methods[selected]?.name;
  useKeys(methodKeys(name));
  const heading = (by: string, title: string) => (
    <Link to={{ sort: by }} class="plain" title="Sort by this">
      {title} {sort === by && "▾"}
    </Link>
  );
  return (
    <>
      <div class="tools">
        <Search />
        <MethodActions name={name} />
        <span class="gap" />
        <span class="quiet">
          {answer.data && `${answer.data.methods.length} of ${count(answer.data.count)} methods`}
        </span>
      </div>
      <Loaded answer={answer}>
        {({ methods, total, unit }) =>
          methods.length === 0 ? (
            <Empty>
              {searchText() ? "No method has that in its name." : "Nothing of this measure was recorded."}
            </Empty>
          ) : (
            <div class="scrolls">
              <Table
                label="Hot spots"
                rows={methods}
                selected={selected}
                onSelect={setSelected}
                onOpen={(row) => openMethod(row.name)}
                columns={[
                  {
                    title: heading("own", "Self"),
                    width: SHARE_WIDTH,
                    cell: (row) => <Share value={row.own} total={total} unit={unit} />,
                  },
                  {
                    title: heading("total", "Total"),
                    width: SHARE_WIDTH,
                    cell: (row) => <Share value={row.total} total={total} unit={unit} />,
                  },
                  ...callColumns(methods, (row) => row, unit, heading("calls", "Calls")),
                  methods.some((row) => row.awaited > 0) && {
                    title: heading("awaited", "Await"),
                    width: 11,
                    cell: (row) => row.awaited > 0 && <span class="quiet">{time(row.awaited)}</span>,
                  },
                  {
                    title: "Method",
                    cell: (row) => (
                      <span class="branch">
                        <MethodLink {...row} />
                        <Unoptimised spot={row} />
                      </span>
                    ),
                  },
                ]}
              />
            </div>
          )
        }
      </Loaded>
    </>
  );
}
