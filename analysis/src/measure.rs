//! What stacks can be weighed by.

use clrscope_snapshot::{Accuracy, Event, EventGroup, EventKind, Tables};

named! {
    /// What stacks are weighed by.
    #[derive(Default)]
    pub enum Measure {
        /// Time on a CPU
        #[default]
        Cpu = "cpu",
        /// Time in any state, except idle
        Wall = "wall",
        /// Calls, where they were counted
        Calls = "calls",
        /// Bytes allocated
        Allocations = "allocations",
        /// Exceptions thrown
        Exceptions = "exceptions",
        /// Time in contention for locks
        Locks = "locks",
        /// Time to compile each method
        Jit = "jit",
        /// Time in file operations
        FileIo = "file-io",
        /// Bytes read from and written to files
        FileBytes = "file-bytes",
        /// Time in socket operations
        SocketIo = "socket-io",
        /// Bytes received and sent
        SocketBytes = "socket-bytes",
        /// Time in SQL commands
        Sql = "sql",
        /// Time in awaits
        Await = "await",
    }
}

named! {
    /// What weights are in. Times are kept in nanoseconds.
    pub enum Unit {
        /// Milliseconds
        Time = "ms",
        /// Bytes
        Bytes = "bytes",
        /// Occurrences
        Count = "count",
    }
}

impl Unit {
    /// A weight in this unit.
    pub fn value(self, weight: u64) -> f64 {
        if self == Self::Time { (weight as f64 / 1e3).round() / 1e3 } else { weight as f64 }
    }

    /// A weight for formats that take whole numbers. Times are then in microseconds.
    pub fn whole(self, weight: u64) -> u64 {
        if self == Self::Time { weight.div_ceil(1000) } else { weight }
    }

    /// A weight as people read it.
    pub fn text(self, weight: u64) -> String {
        match (self, weight as f64 / 1e6) {
            (Self::Count, _) => indicatif::HumanCount(weight).to_string(),
            (Self::Bytes, _) => indicatif::DecimalBytes(weight).to_string(),
            (_, ms @ ..0.095) if weight > 0 => format!("{:.0} µs", ms * 1e3),
            (_, ms @ ..9.95) if weight > 0 => format!("{ms:.1} ms"),
            (_, ms @ ..999.5) => format!("{ms:.0} ms"),
            (_, ms @ ..99_995.0) => format!("{:.2} s", ms / 1e3),
            (_, ms) => format!("{:.0} s", ms / 1e3),
        }
    }
}

/// The events that a kind belongs to.
pub fn group_of(kind: EventKind) -> EventGroup {
    match kind {
        EventKind::Gc | EventKind::GcPause => EventGroup::Gc,
        EventKind::Jit => EventGroup::Jit,
        EventKind::Lock => EventGroup::Locks,
        EventKind::Exception => EventGroup::Exceptions,
        EventKind::Allocation => EventGroup::Allocations,
        EventKind::File | EventKind::Socket => EventGroup::Io,
        EventKind::Request | EventKind::HttpCall => EventGroup::Http,
        EventKind::Sql => EventGroup::Sql,
        EventKind::Await => EventGroup::Async,
        EventKind::Activity => EventGroup::Activities,
        EventKind::Region => EventGroup::Regions,
        EventKind::PoolChange => EventGroup::ThreadPool,
        EventKind::Counter | EventKind::Pump => EventGroup::Counters,
    }
}

/// How far a group's totals can be trusted, or `None` if it was not asked for.
pub fn accuracy_of(group: EventGroup, tables: &Tables) -> Option<Accuracy> {
    let said = || {
        tables
            .coverage
            .iter()
            .filter(|coverage| coverage.group() == group)
            .map(|coverage| coverage.accuracy())
    };
    // What one process could not give makes that of the others a lower bound.
    let worst = said().max()?;
    Some(if said().min() == Some(Accuracy::Unavailable) { worst } else { worst.min(Accuracy::LowerBound) })
}

/// Why a group is not exact, or what its events lack.
pub fn remarks_on(group: EventGroup, tables: &Tables) -> Vec<String> {
    let own =
        tables.coverage.iter().filter(|coverage| coverage.group() == group && !coverage.remark.is_empty());
    own.map(|coverage| crate::printable(&coverage.remark)).collect()
}

/// Fails, with the way to get them, unless a snapshot has these events.
pub fn require(group: EventGroup, tables: &Tables) -> Result<(), String> {
    let name = group.name();
    match accuracy_of(group, tables) {
        None if group == EventGroup::Regions => {
            Err("this snapshot has no regions. Mark them in the application with MeasureProfiler.Region"
                .to_owned())
        }
        None if group.is_default() => {
            Err(format!("this snapshot has no {name} events. Record a .NET process with --mode timeline"))
        }
        None => {
            Err(format!("this snapshot has no {name} events. Record with --mode timeline --events +{name}"))
        }
        Some(Accuracy::Unavailable) => {
            Err(format!("{name} events were unavailable: {}", remarks_on(group, tables).join("; ")))
        }
        Some(_) => Ok(()),
    }
}

impl Measure {
    fn unit(self) -> Unit {
        match self {
            Self::Allocations | Self::FileBytes | Self::SocketBytes => Unit::Bytes,
            Self::Exceptions | Self::Calls => Unit::Count,
            _ => Unit::Time,
        }
    }

    /// What its weights are in, in one snapshot.
    pub fn unit_in(self, tables: &Tables) -> Unit {
        if tables.info.backend == clrscope_snapshot::FOLDED_BACKEND { Unit::Count } else { self.unit() }
    }

    /// The one to use unless another is asked for.
    pub fn default_in(tables: &Tables) -> Self {
        if tables.info.counts_calls { Self::Wall } else { Self::Cpu }
    }

    /// To head its total.
    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time",
            Self::Wall => "Wall time",
            Self::Calls => "Calls",
            Self::Allocations => "Allocations",
            Self::Exceptions => "Exceptions",
            Self::Locks => "Lock contention",
            Self::Jit => "JIT time",
            Self::FileIo => "File I/O time",
            Self::FileBytes => "File I/O",
            Self::SocketIo => "Socket I/O time",
            Self::SocketBytes => "Socket I/O",
            Self::Sql => "SQL time",
            Self::Await => "Await time",
        }
    }

    /// The events that it weighs, or `None` if it weighs samples or calls.
    pub fn event_kind(self) -> Option<EventKind> {
        Some(match self {
            Self::Cpu | Self::Wall | Self::Calls => return None,
            Self::Allocations => EventKind::Allocation,
            Self::Exceptions => EventKind::Exception,
            Self::Locks => EventKind::Lock,
            Self::Jit => EventKind::Jit,
            Self::FileIo | Self::FileBytes => EventKind::File,
            Self::SocketIo | Self::SocketBytes => EventKind::Socket,
            Self::Sql => EventKind::Sql,
            Self::Await => EventKind::Await,
        })
    }

    /// `None` if it is the event's duration.
    pub(crate) fn amount_of(self, event: &Event) -> Option<u64> {
        match self.unit() {
            Unit::Time => None,
            Unit::Bytes => Some(event.amount),
            Unit::Count => Some(event.count.into()),
        }
    }

    /// Fails, with the way to get it, unless a snapshot holds this measure.
    pub fn require_in(self, tables: &Tables) -> Result<(), String> {
        match self.event_kind() {
            Some(kind) => require(group_of(kind), tables),
            None if tables.info.counts_calls && self == Self::Cpu => {
                Err("tracing measures wall time. For CPU time, record with --mode sampling".to_owned())
            }
            None if tables.info.counts_calls => Ok(()),
            None if self == Self::Calls => {
                Err("this snapshot has no calls. Record with --mode tracing".to_owned())
            }
            None if self == Self::Wall && !tables.info.is_timeline => {
                Err("this snapshot holds only CPU time. Record with --mode timeline".to_owned())
            }
            None => Ok(()),
        }
    }
}
