//! The recorder's side of `dotnet-api/`: a greeting, and then a line for each call and each answer.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use anyhow::{Result, bail};
use clrscope_collector::{Door, Mark, Order};

use super::{Api, Controller, drive};

const MAX_LINE_BYTES: u64 = 4096;

fn mark(verb: &str, rest: &str) -> Option<Mark> {
    let mut words = rest.splitn(3, ' ');
    let mut number = || words.next()?.parse().ok();
    match verb {
        "begin" => Some(Mark::Begin { id: number()?, time: number()?, name: words.next()?.to_owned() }),
        "end" => Some(Mark::End { id: number()?, time: number()? }),
        "lost" => Some(Mark::Lost),
        _ => None,
    }
}

/// Returns the path of a snapshot, if it saved one.
fn obey(verb: &str, rest: &str, api: Api, controller: &Controller) -> Result<String> {
    match verb {
        "sync" => {}
        _ if api == Api::Regions => {
            bail!("the application tried to control the recording. Allow that with --use-api")
        }
        "start" => controller.start()?,
        "stop" => controller.stop()?,
        "drop" => controller.discard()?,
        "detach" => controller.detach(),
        "save" => {
            let path = controller.save(Some(rest))?.path.unwrap_or_default();
            return Ok(std::path::absolute(path)?.to_string_lossy().replace(['\r', '\n'], " "));
        }
        _ => bail!("the application made a call that this clrscope does not know. Upgrade clrscope"),
    }
    Ok(String::new())
}

fn serve(stream: impl Read + Write, token: &str, pid: u32, api: Api, controller: &Controller) -> Result<()> {
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    let rights = if api == Api::Regions { "regions" } else { "control" };
    stream.get_mut().write_all(format!("{token} {rights}\n").as_bytes())?;
    while stream.by_ref().take(MAX_LINE_BYTES).read_line(&mut line)? > 0 && line.ends_with('\n') {
        let (verb, rest) = line.trim_end_matches('\n').split_once(' ').unwrap_or((line.trim_end(), ""));
        match mark(verb, rest) {
            Some(mark) => controller.remote.post(Order::Mark(pid, mark))?,
            None if controller.status().is_over => break,
            None => {
                let answer = obey(verb, rest, api, controller).inspect_err(crate::complain);
                stream.get_mut().write_all(
                    answer.map_or("error\n".to_owned(), |path| format!("ok {path}\n")).as_bytes(),
                )?
            }
        }
        line.clear();
    }
    Ok(())
}

pub fn admit(mut door: Door, api: Api, controller: &Arc<Controller>) {
    while let Some((pid, channel)) = door.accept() {
        let token = door.token.clone();
        // However it ends, the closed channel tells the application.
        drop(drive(controller, "api", move |controller| drop(serve(channel, &token, pid, api, controller))));
    }
}

struct StandardStreams;

impl Read for StandardStreams {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        io::stdin().read(buffer)
    }
}

impl Write for StandardStreams {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// Nobody else can control such a recording, so it ends with the conversation.
pub fn serve_parent(pid: u32, controller: &Controller) {
    drop(serve(StandardStreams, "clrscope", pid, Api::Parent, controller));
    controller.detach();
}
