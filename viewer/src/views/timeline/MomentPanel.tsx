// What a thread was doing where the user clicked, and who woke it.

import { between } from "../../address";
import { instant, time } from "../../format";
import { Link } from "../../parts/Link";
import { CopyStack, Stack } from "../../parts/Stack";
import type { Choice, Moment } from "../../types";

export function MomentPanel({
  moment,
  activities,
  onClose,
}: {
  moment: Moment;
  activities: Choice[];
  onClose: () => void;
}) {
  const { activity, start, duration, request, waker } = moment;
  return (
    <aside aria-label="Moment">
      <h2>
        <span class="key" style={{ "--colour": `var(--${activity})` }}>
          {activities.find((known) => known.name === activity)?.title}: {time(duration)}
        </span>
        <CopyStack frames={moment.stack} />
        <button onClick={onClose} aria-label="Close">
          ×
        </button>
      </h2>
      <p>
        {moment.thread}, from{" "}
        <Link to={between(start, start + duration)} title="Filter to this time">
          {instant(start)}
        </Link>
        {request && [
          ", for ",
          <Link key="request" to={{ request: `#${request.number}` }} title="Filter to this request">
            {request.name}
          </Link>,
        ]}
      </p>
      {waker && <p>Woken by {waker.thread}.</p>}
      <Stack frames={moment.stack} />
      {waker?.lastSeen && (
        <>
          <h2>
            Its waker, last seen <CopyStack frames={waker.lastSeen.stack} hasKey={false} />
          </h2>
          <Stack frames={waker.lastSeen.stack} />
        </>
      )}
    </aside>
  );
}
