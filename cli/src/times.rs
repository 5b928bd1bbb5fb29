//! The range of time that a command names, from the start of a recording or by the clock.

use std::ops::Range;
use std::time::Duration;

use clap::Args;
use clrscope_snapshot::Tables;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};

const AT_US: u64 = 60_000_000;

#[derive(Clone, Copy)]
pub enum Moment {
    Offset(Duration),
    /// In microseconds since 1970, as are all clock times here.
    Instant(u64),
    /// On the day that fits.
    TimeOfDay(civil::Time),
}

#[derive(Args, Default)]
pub struct TimeArgs {
    /// Leave out what came before this: 2s into the recording, or a time such as 03:12, "2027-01-04 03:12" or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Moment>,
    /// Leave out what came after this
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<Moment>,
    /// Keep the minute that begins at this time
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with_all = ["from", "to"])]
    at: Option<Moment>,
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "expected a time such as 500ms, 30s or 5m".to_owned())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be above zero".to_owned())
}

pub fn micros(time: Timestamp) -> u64 {
    time.as_microsecond().try_into().unwrap_or(0)
}

pub fn timestamp(unix_us: u64) -> Timestamp {
    Timestamp::from_microsecond(unix_us.try_into().unwrap_or(i64::MAX)).unwrap_or(Timestamp::MAX)
}

/// In the local time zone.
pub fn clock(unix_us: u64) -> String {
    timestamp(unix_us).to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z").to_string()
}

fn moment(text: &str) -> Result<Moment, String> {
    let text = text.trim();
    let ago =
        || Timestamp::now().checked_sub(duration(text.to_lowercase().strip_suffix("ago")?.trim()).ok()?).ok();
    let local = || {
        Some(text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
    };
    let instant = || ago().or_else(|| text.parse().ok()).or_else(local).map(micros);
    // People leave out the zero of 03:12.
    let time_of_day =
        || text.parse().or_else(|_| format!("0{text}").parse()).ok().filter(|_| text.contains(':'));
    let moment = duration(text).ok().map(Moment::Offset).or_else(|| instant().map(Moment::Instant));
    moment.or_else(|| time_of_day().map(Moment::TimeOfDay)).ok_or_else(|| {
        "expected a time into the recording, such as 2s, or by the clock, such as 03:12, \"2027-01-04 03:12\", 2027-01-04T03:12Z or \"10m ago\"".to_owned()
    })
}

/// The last time, up to `limit`, that the local clock showed this, and the next one.
fn around(time: civil::Time, limit: u64, zone: &TimeZone) -> [u64; 2] {
    let day = timestamp(limit).to_zoned_datetime(zone.clone()).date();
    let on = |days: i8| {
        day.saturating_add(days.days())
            .to_datetime(time)
            .to_zoned_datetime(zone.clone())
            .map_or(0, |at| micros(at.timestamp()))
    };
    if on(0) <= limit { [on(0), on(1)] } else { [on(-1), on(0)] }
}

impl Moment {
    /// A time of day is the last one in `recorded`, or else the nearest.
    fn resolve(self, recorded: &Range<u64>, zone: &TimeZone) -> u64 {
        match self {
            Self::Offset(offset) => {
                recorded.start.saturating_add(offset.as_micros().try_into().unwrap_or(u64::MAX))
            }
            Self::Instant(instant) => instant,
            Self::TimeOfDay(time) => {
                let [last, next] = around(time, recorded.end, zone);
                if recorded.start.saturating_sub(last) <= next.saturating_sub(recorded.end) {
                    last
                } else {
                    next
                }
            }
        }
    }
}

impl TimeArgs {
    /// Whether any of it counts from the start of the recording.
    pub fn has_offset(&self) -> bool {
        [self.from, self.to, self.at].iter().any(|moment| matches!(moment, Some(Moment::Offset(_))))
    }

    /// The clock times of its start and end, for what was `recorded`.
    pub fn resolve(&self, recorded: &Range<u64>) -> [Option<u64>; 2] {
        self.resolve_in(recorded, &TimeZone::system())
    }

    /// The same, from the start of a snapshot.
    pub fn offsets_in(&self, tables: &Tables) -> [Option<Duration>; 2] {
        let start = tables.info.start_unix_us;
        let times = self.resolve(&(start..start.saturating_add(tables.duration_us)));
        times.map(|time| Some(Duration::from_micros(time?.saturating_sub(start))))
    }

    /// Fails if it names a time by the clock that a snapshot does not reach.
    pub fn check(&self, tables: &Tables) -> Result<(), String> {
        let recorded =
            tables.info.start_unix_us..tables.info.start_unix_us.saturating_add(tables.duration_us);
        let [from, to] = self.resolve(&recorded);
        match self.has_offset()
            || (from.is_none_or(|from| from <= recorded.end) && to.is_none_or(|to| to > recorded.start))
        {
            true => Ok(()),
            false if recorded.start == 0 => {
                Err("this file has no clock times. Give a time into it, such as 2s".to_owned())
            }
            false => Err(format!(
                "nothing was recorded then. The snapshot covers {} to {}",
                clock(recorded.start),
                clock(recorded.end)
            )),
        }
    }

    fn resolve_in(&self, recorded: &Range<u64>, zone: &TimeZone) -> [Option<u64>; 2] {
        let from = self.from.or(self.at).map(|from| from.resolve(recorded, zone));
        let to = match (self.to, from) {
            (Some(Moment::TimeOfDay(time)), Some(from)) => Some(around(time, from, zone)[1]),
            (Some(to), _) => Some(to.resolve(recorded, zone)),
            (None, _) => self.at.and(from).map(|from| from.saturating_add(AT_US)),
        };
        [from, to]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_last_one_recorded_and_a_range_may_cross_midnight() {
        let at = |text: &str| micros(text.parse().unwrap());
        let resolve = |from: &str, to: &str, recorded: [&str; 2]| {
            let args = TimeArgs { from: moment(from).ok(), to: moment(to).ok(), at: None };
            args.resolve_in(&(at(recorded[0])..at(recorded[1])), &TimeZone::fixed(jiff::tz::offset(2)))
                .map(Option::unwrap)
        };
        let week = ["2027-01-01T00:00Z", "2027-01-08T01:12:30Z"];
        assert_eq!(resolve("3:12", "03:13", week), [at("2027-01-08T01:12Z"), at("2027-01-08T01:13Z")]);
        assert_eq!(resolve("23:59:30", "00:01", week), [at("2027-01-07T21:59:30Z"), at("2027-01-07T22:01Z")]);
        assert_eq!(
            resolve("2s", "2027-01-02T03:00+01:00", week),
            [at("2027-01-01T00:00:02Z"), at("2027-01-02T02:00Z")]
        );
        let minute = ["2027-01-08T01:12:10Z", "2027-01-08T01:13:10Z"];
        assert_eq!(resolve("03:12", "03:14", minute), [at("2027-01-08T01:12Z"), at("2027-01-08T01:14Z")]);
        assert_eq!(resolve("03:15", "03:16", minute)[0], at("2027-01-08T01:15Z"));
        assert!(moment("25:00").is_err() && moment("yesterday").is_err());
    }
}
