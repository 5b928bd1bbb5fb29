//! Samples through the profiler library, which is loaded into each target.

mod attach;
mod connection;
mod looks;

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use connection::{Link, News};
use looks::Looks;
use profiler_link::channel::{self, Channel, Listener};
use profiler_link::{Start, variables};

use super::{Backend, BackendKind, Scope, Started};
use crate::error::Error;
use crate::host::launch::InvokingUser;
use crate::host::library::{Placed, place};
use crate::host::target::ProcTarget;
use crate::library::{self, Flavour, Library};
use crate::raw::{Moment, Record};

/// With this many samples unread, the libraries have to drop theirs, and count them.
const MAX_WAITING: usize = 2048;
const READ_INTERVAL: Duration = Duration::from_millis(15);
/// The library sends what it has every 20 ms.
const LAG: Duration = Duration::from_millis(50);
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(1);

struct InProcess {
    news: mpsc::Receiver<News>,
    link: Link,
    looks: Looks,
    /// For a launch: the address that its processes connect to, and the library that they load.
    launch: Option<(String, Placed)>,
}

/// Takes the connection of each process that is launched, until the recording stops.
fn listen(mut listener: Listener, link: &Link) {
    while let Some(channel) = listener.accept().ok().filter(|_| !link.is_stopping.load(Ordering::Relaxed)) {
        drop(link.serve(channel));
    }
}

/// Returns the variables that make a program load the library and connect to `address`.
fn launch_variables(address: &str, placed: &Placed) -> Vec<(OsString, OsString)> {
    // The runtime takes the list for its own width in place of the general one.
    let wide_list = std::env::var("CORECLR_NOTIFICATION_PROFILERS_64").ok().filter(|list| !list.is_empty());
    let others = wide_list.clone().or_else(|| std::env::var("CORECLR_NOTIFICATION_PROFILERS").ok());
    let is_on = std::env::var("CORECLR_ENABLE_NOTIFICATION_PROFILERS").is_ok_and(|value| value != "0");
    let [switch, list] = library::variables(&placed.path, &others.filter(|_| is_on).unwrap_or_default());
    let mut variables = vec![switch, (variables::CONNECT, address.to_owned())];
    variables.extend(
        wide_list.map(|_| ("CORECLR_NOTIFICATION_PROFILERS_64", list.1.clone())).into_iter().chain([list]),
    );
    if cfg!(windows) && !std::env::var("COR_ENABLE_PROFILING").is_ok_and(|value| value != "0") {
        variables.extend(library::framework_variables(&placed.path));
    }
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn prepare_launch(link: &Link) -> Result<(String, Placed), Error> {
    let (own, library) = (ProcTarget::new(std::process::id(), None), Library::find(Flavour::OWN)?);
    let placed = place(&own, &library)
        .find_map(Result::ok)
        .ok_or_else(|| Error::InProcessUnavailable(attach::NO_PLACE.to_owned()))?;
    let secret = getrandom::u64().map_err(|error| Error::System(error.into()))?;
    let address = channel::recorder_address(&format!("{secret:x}"));
    let (listener, link) = (
        Listener::bind(&address, InvokingUser::get().map(|user| user.uid)).map_err(Error::System)?,
        link.clone(),
    );
    std::thread::Builder::new()
        .name("listener".into())
        .spawn(move || listen(listener, &link))
        .map_err(Error::System)?;
    Ok((address, placed))
}

pub fn start(scope: &Scope, period_ns: u64, is_timeline: bool) -> Result<Started, Error> {
    let (sender, news) = mpsc::sync_channel(MAX_WAITING);
    let link = Link {
        news: sender,
        start: Start { period_ns, is_timeline: is_timeline.into() },
        is_stopping: Arc::new(AtomicBool::new(false)),
        open: Arc::default(),
    };
    let launch = match *scope {
        Scope::Process(pid) => attach::attach(pid, &link).map(|()| None)?,
        Scope::Children => Some(prepare_launch(&link)?),
        #[cfg(unix)]
        Scope::Host(_) => {
            return Err(Error::InProcessUnavailable(
                "it records one process or a launch. Use -p, or --backend ebpf".to_owned(),
            ));
        }
    };
    let variables =
        launch.as_ref().map(|(address, placed)| launch_variables(address, placed)).unwrap_or_default();
    let backend = InProcess { news, link, looks: Looks::new(is_timeline), launch };
    Ok(Started { variables, ..Started::new(backend, BackendKind::InProcess, None) })
}

/// Says what attaching would do, without doing it.
pub fn check(pid: u32) -> Result<&'static str, Error> {
    attach::check(pid)
}

impl Backend for InProcess {
    fn drain(&mut self, records: &mut Vec<Record>) {
        self.news.try_iter().take(MAX_WAITING).for_each(|news| self.looks.take(news, records));
    }

    fn interval(&self) -> Option<Duration> {
        Some(READ_INTERVAL)
    }

    fn lag(&self) -> Duration {
        LAG
    }

    fn scan(&mut self, moment: Moment, records: &mut Vec<Record>) {
        self.drain(records);
        self.looks.scan(moment, records);
    }

    fn stop(&mut self, records: &mut Vec<Record>) {
        let deadline = Instant::now() + LAST_WORDS_WITHIN;
        self.link.is_stopping.store(true, Ordering::Relaxed);
        // Ends the listener's wait.
        self.launch.iter().for_each(|(address, _)| drop(Channel::connect(address)));
        while self.link.open.load(Ordering::Acquire) > 0 && Instant::now() < deadline {
            self.news
                .recv_timeout(Duration::from_millis(2))
                .into_iter()
                .for_each(|news| self.looks.take(news, records));
        }
    }
}
