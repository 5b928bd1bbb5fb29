//! What a process asks of others, and its own spans: outgoing requests, SQL commands and activities.

use std::collections::VecDeque;
use std::io::{self, Write};

use clrscope_snapshot::{Accuracy, EventGroup, EventKind};
use diagnostics_ipc::timeline_events::Forwarded;
use rustc_hash::FxHashMap;

use super::output::{Origin, Output};
use super::{TimelineOptions, sql_text};

const HTTP_CLIENT: &str = "HttpHandlerDiagnosticListener";
const SQL_CLIENT: &str = "SqlClientDiagnosticListener";
const EF_CORE: &str = "Microsoft.EntityFrameworkCore";
const NPGSQL: &str = "Npgsql";
const MAX_OPEN: usize = 100_000;
const REMEMBERED_EF_COMMANDS: usize = 1024;

pub fn rules(options: &TimelineOptions) -> Vec<String> {
    let mut rules = Vec::new();
    if options.has(EventGroup::Http) {
        let (uri, path) =
            ("Request.RequestUri", if options.keeps_sensitive { "PathAndQuery" } else { "AbsolutePath" });
        let target = format!(
            "method=Request.Method.Method;scheme={uri}.Scheme;host={uri}.Authority;path={uri}.{path}"
        );
        rules.push(format!("{HTTP_CLIENT}/System.Net.Http.Request:-id=LoggingRequestId;{target}"));
        rules.push(format!(
            "{HTTP_CLIENT}/System.Net.Http.Response:-id=LoggingRequestId;status=Response.StatusCode"
        ));
    }
    if options.has(EventGroup::Sql) {
        let mut add = |events: &str, id: &str, [start, ends @ ..]: &[&str; 3]| {
            rules.push(format!("{events}{start}:-id={id};text=Command.CommandText"));
            rules.extend(ends.iter().map(|end| format!("{events}{end}:-id={id}")));
        };
        for maker in ["Microsoft", "System"] {
            add(
                &format!("{SQL_CLIENT}/{maker}.Data.SqlClient.WriteCommand"),
                "OperationId",
                &["Before", "After", "Error"],
            );
        }
        let events = format!("{EF_CORE}/{EF_CORE}.Database.Command.Command");
        add(&events, "CommandId", &["Executing", "Executed", "Error"]);
        rules.push(format!("{events}Canceled:-id=CommandId"));
        // `Record` has a span keep its tags without marking it as sampled.
        rules.push(format!("[AS]{NPGSQL}/Stop-Record:-Duration;TraceId;Status;tags=TagObjects.*Enumerate"));
    }
    if options.has(EventGroup::Activities) {
        rules.push("[AS]*/Stop-Propagate:-Duration;TraceId".to_owned());
    }
    rules
}

/// Reads a `TimeSpan`, as `[days.]hh:mm:ss[.fffffff]`.
fn nanoseconds(span: &str) -> Option<u64> {
    let [hours, minutes, seconds] = Vec::from_iter(span.split(':')).try_into().ok()?;
    let (days, hours) = hours.split_once('.').unwrap_or(("0", hours));
    let parts = [(days, 86_400e9), (hours, 3600e9), (minutes, 60e9), (seconds, 1e9)];
    parts
        .iter()
        .map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit))
        .sum::<Option<f64>>()
        .map(|ns| ns.round() as u64)
}

/// Finds the command among tags given as `[key, value],[key, value]`. The others may hold a password.
fn statement(tags: &str) -> Option<&str> {
    let (_, rest) = tags.split_once("[db.query.text, ").or_else(|| tags.split_once("[db.statement, "))?;
    let starts_tag = |&(at, _): &(usize, &str)| {
        rest[at + 3..].split_once(", ").is_some_and(|(key, _)| {
            key.contains('.') && key.bytes().all(|byte| byte.is_ascii_lowercase() || b"._".contains(&byte))
        })
    };
    rest.match_indices("],[").find(starts_tag).map_or(rest.strip_suffix(']'), |(at, _)| Some(&rest[..at]))
}

struct Call {
    kind: EventKind,
    origin: Origin,
    name: String,
    library: &'static str,
}

/// EF Core's driver reports the same command again.
struct EfCommand {
    id: String,
    shape: u64,
    start: u64,
    end: u64,
}

pub struct Calls {
    options: TimelineOptions,
    open: FxHashMap<String, Call>,
    ef_commands: VecDeque<EfCommand>,
}

impl Calls {
    pub fn new(options: &TimelineOptions) -> Self {
        Self { options: options.clone(), open: FxHashMap::default(), ef_commands: VecDeque::new() }
    }

    /// Whether its stack is of use.
    pub fn is_command(event: &Forwarded) -> bool {
        event.source == NPGSQL || !event.field("text").is_empty()
    }

    pub fn take(&mut self, event: &Forwarded, origin: Origin, output: &mut Output<impl Write>) {
        let id = event.field("id");
        let call = match event.name.rsplit('.').next().unwrap_or_default() {
            _ if event.is_span => return self.take_span(event, origin, output),
            "Request" => {
                let [method, scheme, host, path] =
                    ["method", "scheme", "host", "path"].map(|name| event.field(name));
                Some(Call {
                    kind: EventKind::HttpCall,
                    origin,
                    name: format!("{method} {scheme}://{host}{path}"),
                    library: "",
                })
            }
            "WriteCommandBefore" => self.driver_command(event.field("text"), origin, "SqlClient"),
            "CommandExecuting" => {
                let shape = sql_text::shape(event.field("text"));
                self.ef_commands.truncate(REMEMBERED_EF_COMMANDS);
                self.ef_commands.push_front(EfCommand {
                    id: id.to_owned(),
                    shape,
                    start: origin.time,
                    end: u64::MAX,
                });
                Some(self.command(event.field("text"), origin, "EF Core"))
            }
            ending => {
                if let Some(command) = self.ef_commands.iter_mut().find(|command| command.id == id) {
                    command.end = origin.time;
                }
                let has_failed = match event.source.as_str() {
                    HTTP_CLIENT => event.field("status").is_empty(),
                    _ => ending.ends_with("Error") || ending.ends_with("Canceled"),
                };
                let outcome = Some((event.field("status"), has_failed));
                return self
                    .open
                    .remove(id)
                    .into_iter()
                    .for_each(|call| call.write(origin.time, outcome, output));
            }
        };
        match call {
            Some(call) if self.open.len() < MAX_OPEN => drop(self.open.insert(id.to_owned(), call)),
            Some(call) => {
                let group = if call.kind == EventKind::Sql { EventGroup::Sql } else { EventGroup::Http };
                output.writer.cover(group, Accuracy::LowerBound, "too many calls were open at once");
            }
            None => {}
        }
    }

    fn command(&self, text: &str, origin: Origin, library: &'static str) -> Call {
        let name =
            if self.options.keeps_sensitive { text.to_owned() } else { sql_text::without_literals(text) };
        Call { kind: EventKind::Sql, origin, name, library }
    }

    fn driver_command(&mut self, text: &str, origin: Origin, library: &'static str) -> Option<Call> {
        let shape = sql_text::shape(text);
        let is_same = |command: &EfCommand| {
            command.shape == shape && (command.start..=command.end).contains(&origin.time)
        };
        match self.ef_commands.iter().rposition(is_same) {
            Some(index) => self.ef_commands.remove(index).and(None),
            None => Some(self.command(text, origin, library)),
        }
    }

    fn take_span(&mut self, span: &Forwarded, at_end: Origin, output: &mut Output<impl Write>) {
        let Some(duration) = nanoseconds(span.field("Duration")) else { return };
        let origin = Origin { time: at_end.time.saturating_sub(duration), ..at_end };
        if let Some(call) =
            statement(span.field("tags")).and_then(|text| self.driver_command(text, origin, NPGSQL))
        {
            call.write(at_end.time, Some(("", span.field("Status") == "Error")), output);
        }
        if self.options.has(EventGroup::Activities) {
            output.write(
                EventKind::Activity,
                Origin { stack: None, ..origin },
                at_end.time,
                &span.name,
                |event, writer| {
                    (event.detail, event.tag) =
                        (writer.text(&span.source), writer.text(span.field("TraceId")));
                },
            );
        }
    }

    pub fn forget(&mut self) {
        self.open.clear();
    }

    pub fn finish(&mut self, end: u64, output: &mut Output<impl Write>) -> io::Result<()> {
        self.open.drain().try_for_each(|(_, call)| {
            call.write(end, None, output);
            output.flush_if_full()
        })
    }
}

impl Call {
    /// The outcome is its status, and whether it failed.
    fn write(self, end: u64, outcome: Option<(&str, bool)>, output: &mut Output<impl Write>) {
        output.write(self.kind, self.origin, end, &self.name, |event, writer| {
            let (status, has_failed) = outcome.unwrap_or_default();
            event.tag = writer.text(if self.kind == EventKind::Sql { self.library } else { status });
            (event.code, event.unfinished) = (has_failed.into(), outcome.is_none());
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_and_tags_are_read() {
        assert_eq!(nanoseconds("00:00:01.2500000"), Some(1_250_000_000));
        assert_eq!(nanoseconds("1.00:01:00"), Some(86_460_000_000_000));
        assert_eq!(statement("[db.statement, SELECT [a],[b], c],[db.user, x]"), Some("SELECT [a],[b], c"));
        assert_eq!(statement("[db.user, x],[db.query.text, SELECT 1]"), Some("SELECT 1"));
    }
}
