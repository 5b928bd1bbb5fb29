//! Ends a recording or the viewer cleanly on Ctrl-C, `kill` or a hang-up.

use anyhow::Result;
use clrscope_collector::Stopper;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

/// A launched `child` also gets each signal that was sent to us alone, as it would have without us.
pub fn stop_on_signal(stopper: &Stopper, child: Option<u32>) -> Result<()> {
    let ignored =
        procfs::process::Process::myself().and_then(|own| own.status()).map_or(0, |status| status.sigign);
    let is_under_nohup = ignored >> (SIGHUP - 1) & 1 != 0;
    let mut signals = SignalsInfo::<WithOrigin>::new(
        [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup).then_some(SIGHUP)),
    )?;
    // A handle, since we may outlive the child, and its pid may then be a stranger's.
    let child =
        child.and_then(|child| pidfd_open(Pid::from_raw(child.cast_signed())?, PidfdFlags::empty()).ok());
    let stopper = stopper.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut first = None;
        for origin in signals.forever() {
            stopper.stop();
            match child.as_ref().zip(Signal::from_named_raw(origin.signal)) {
                // The terminal's own signals have no sender, and reach the child without us.
                Some((child, signal)) if origin.process.is_some() => drop(pidfd_send_signal(child, signal)),
                Some(_) => {}
                // Tools such as `timeout` and `sudo` deliver one signal twice. A later one means
                // that the user will not wait, and what was written so far still opens.
                None if first.get_or_insert_with(std::time::Instant::now).elapsed().as_secs() >= 1 => {
                    crate::record::abandon_terminal();
                    std::process::exit(128 + origin.signal)
                }
                None => {}
            }
        }
    })?;
    Ok(())
}
