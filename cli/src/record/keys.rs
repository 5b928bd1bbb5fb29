//! Controls a recording from the terminal.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::Result;

use crate::control::{Controller, drive};

/// Dropping it gives the terminal back.
pub struct Keys;

impl Drop for Keys {
    fn drop(&mut self) {
        restore_terminal();
    }
}

cfg_select! {
    unix => {
        use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

        static MODES: std::sync::Mutex<Option<Termios>> = std::sync::Mutex::new(None);

        /// A job in the background would be stopped for touching the terminal.
        fn is_in_foreground() -> bool {
            termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp())
        }

        /// Output and Ctrl-C work as before, since a launched program shares them. Ctrl-Z would leave the shell our modes.
        fn take_terminal() -> io::Result<()> {
            let mut modes = crate::lock(&MODES).insert(termios::tcgetattr(io::stdin())?).clone();
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            (modes.special_codes[SpecialCodeIndex::VMIN], modes.special_codes[SpecialCodeIndex::VSUSP]) = (1, 0);
            // What was typed ahead is for the shell, and no order of ours.
            Ok(termios::tcsetattr(io::stdin(), OptionalActions::Flush, &modes)?)
        }

        fn restore_terminal() {
            // It fails only if the terminal is gone.
            if let Some(modes) = crate::lock(&MODES).take() {
                let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes);
            }
        }

        fn next_key() -> Option<char> {
            io::Read::bytes(io::stdin().lock()).next()?.ok().map(char::from)
        }
    }
    _ => {
        fn is_in_foreground() -> bool {
            true
        }

        fn take_terminal() -> io::Result<()> {
            Ok(())
        }

        fn restore_terminal() {}

        fn next_key() -> Option<char> {
            console::Term::stderr().read_char().ok()
        }
    }
}

/// For an exit that runs no destructor.
#[cfg(unix)]
pub fn abandon_terminal() {
    if crate::lock(&MODES).is_some() {
        super::panel::release();
        restore_terminal();
    }
}

pub fn are_possible() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal() && is_in_foreground()
}

pub fn legend(controller: &Controller) -> String {
    let toggle = if controller.status().is_collecting { "stop" } else { "start" };
    format!(
        "Space {toggle}   s snapshot   d drop   q detach{}",
        if controller.is_launch { "   K kill" } else { "" }
    )
}

fn obey(key: char, controller: &Controller) -> Result<()> {
    let was_collecting = controller.status().is_collecting;
    let go_on = || if was_collecting { controller.start() } else { Ok(()) };
    match key {
        ' ' if was_collecting => controller.stop(),
        ' ' => controller.start(),
        's' => controller.save(None).and_then(|_| go_on()),
        'd' => controller.discard().and_then(|()| go_on()),
        'q' => {
            controller.detach();
            Ok(())
        }
        'K' => controller.kill(),
        _ => Ok(()),
    }
}

pub fn listen(controller: &Arc<Controller>) -> Result<Keys> {
    let keys = take_terminal().map(|()| Keys)?;
    drive(controller, "keys", |controller| {
        while let Some(key) = next_key().filter(|_| !controller.status().is_over) {
            drop(obey(key, controller).inspect_err(crate::complain));
        }
    })?;
    Ok(keys)
}
