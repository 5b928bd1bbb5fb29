//! Makes the programs of a launch load the library, and connect to us.

use std::ffi::OsString;
use std::sync::atomic::Ordering;

use profiler_link::channel::{self, Channel, Listener};
use profiler_link::{Role, chaining, variables};

use super::attach;
use super::connection::Link;
use crate::error::Error;
use crate::host::launch::{InvokingUser, Program};
use crate::host::library::{Placed, place};
use crate::host::target::ProcTarget;
use crate::library::{self, Flavour, Library};

pub struct Launch {
    address: String,
    /// `None` if it stays where it is.
    _placed: Option<Placed>,
}

/// Takes the connection of each process that is launched, until the recording stops.
fn listen(mut listener: Listener, link: &Link) {
    while let Some(channel) = listener.accept().ok().filter(|_| !link.is_stopping.load(Ordering::Relaxed)) {
        drop(link.serve(channel));
    }
}

impl Launch {
    /// Also returns the variables for the program.
    pub fn prepare(link: &Link, program: &Program) -> Result<(Self, Vec<(OsString, OsString)>), Error> {
        let own_variable = |name: &str| program.variable(name)?.into_string().ok();
        let (own, library) =
            (ProcTarget::new(std::process::id(), None), Library::find(Flavour::of_machine())?);
        let placed = place(&own, &library)
            .find_map(Result::ok)
            .ok_or_else(|| Error::InProcessUnavailable(attach::NO_PLACE.to_owned()))?;
        let secret = getrandom::u64().map_err(|error| Error::System(error.into()))?;
        let (address, role, link) =
            (channel::recorder_address(&format!("{secret:x}")), link.role(), link.clone());
        let listener =
            Listener::bind(&address, InvokingUser::get().map(|user| user.uid)).map_err(Error::System)?;
        std::thread::Builder::new()
            .name("listener".into())
            .spawn(move || listen(listener, &link))
            .map_err(Error::System)?;

        let path = placed.path.to_string_lossy().into_owned();
        let mut settings = match role {
            Role::Sampler => library::sampler_variables(&path, &own_variable),
            Role::Tracer => chaining::variables(false, &own_variable, (&path, None)),
        };
        settings.push((variables::connect(role), address.clone()));
        if cfg!(windows) {
            // .NET Framework has no slot but the main one.
            settings.extend(chaining::variables(true, &own_variable, (&path, None)));
        }
        // A process that the program starts after the recording still needs the library, to load the other profiler.
        let is_chained = role == Role::Tracer && chaining::holder(false, &own_variable).is_some();
        let mut placed = Some(placed);
        placed.take_if(|_| is_chained).into_iter().for_each(Placed::keep);
        Ok((
            Self { address, _placed: placed },
            settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        ))
    }

    /// Ends the listener's wait, once the recording is stopping.
    pub fn stop(&self) {
        drop(Channel::connect(&self.address));
    }
}
