//! `clrscope agent`: samples a host at a low rate for as long as it runs.

pub mod args;
mod capture;
mod destination;
mod push;
mod status;
mod triggers;

use std::sync::Arc;

use anyhow::{Context, Result};
use clrscope_analysis::printable;
use clrscope_collector::{self as collector, NameSources, Options, Progress, Recording, Stopper};
use push::Pushers;
use status::Status;
use triggers::Triggers;

use crate::store::{Limits, Store};

pub fn run(args: &args::Agent) -> Result<()> {
    // Both hold only for threads that start later.
    collector::drop_capabilities().context("cannot give up the capabilities that are not needed")?;
    let signals = triggers::catch_signal()?;
    let (host, stopper, status) = (args.host.host()?, Stopper::default(), Arc::new(Status::default()));
    crate::signals::stop_on_signal(&stopper, None)?;
    let pushers = Pushers::start(&args.push, &status)?;
    let store =
        Store::open(&args.dir, Limits { bytes: args.max_size.as_u64(), age: args.max_age }, &status.store)?;
    let address = status::serve(args.listen, &status)?;
    let mut triggers = Triggers::start(args, signals, &store, &status)?;
    let options = Options {
        tracing: None,
        backend: args.backend.kind(),
        frequency: args.frequency,
        duration: None,
        name_sources: NameSources { events: false, memory: true, perf_map: true },
        timeline: None,
        is_paused: false,
    };
    let recording = Recording::host(host, triggers.alarms(), options)?;
    let next_file = || store.begin(|snapshot| pushers.push(snapshot));
    let result =
        recording.run_in_files(next_file(), (args.rotate, || Some(next_file())), &stopper, |progress| {
            match progress {
                Progress::Began { target, backend } => {
                    status.take_tally(Default::default());
                    say!("Health and metrics are at http://{address}/healthz and /metrics.");
                    say!(
                        "Recording {} with {backend} at {} Hz, into {}.",
                        printable(target),
                        args.frequency,
                        args.dir.display()
                    );
                }
                Progress::Joined { .. } | Progress::Left(_) => {}
                Progress::Running { mut tally, .. } => {
                    triggers.take_samples(std::mem::take(&mut tally.recent));
                    status.take_tally(tally);
                }
            }
        });
    triggers.finish();
    pushers.finish();
    Ok(result?)
}
