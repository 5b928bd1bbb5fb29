//! Incoming ASP.NET Core requests. Each starts an `EventSource` activity, whose id the runtime carries
//! across awaits and threads.

use std::io::{self, Write};

use clrscope_snapshot::{Accuracy, EventGroup, EventKind};
use diagnostics_ipc::activity_path;
use diagnostics_ipc::timeline_events::Forwarded;
use rustc_hash::FxHashMap;

use super::TimelineOptions;
use super::output::{Origin, Output};

pub const SOURCE: &str = "Microsoft.AspNetCore";
const MAX_OPEN: usize = 100_000;

/// These older events, unlike `HttpRequestIn`, do not make the server create an `Activity`.
pub fn rules(options: &TimelineOptions) -> Vec<String> {
    let (events, request) = (format!("{SOURCE}/{SOURCE}.Hosting"), "httpContext.Request");
    let query =
        if options.keeps_sensitive { format!(";query={request}.QueryString.Value") } else { String::new() };
    let ids = "trace=*Activity.TraceId;id=httpContext.TraceIdentifier";
    let outcome = format!(
        "Activity1Stop:-status=httpContext.Response.StatusCode;values={request}.RouteValues.*Enumerate"
    );
    let rules = vec![
        format!(
            "{events}.BeginRequest@Activity1Start:-method={request}.Method;path={request}.Path.Value;{ids}{query}"
        ),
        format!("{events}.EndRequest@{outcome}"),
        format!("{events}.UnhandledException@{outcome}"),
    ];
    if options.has(EventGroup::Http) { rules } else { Vec::new() }
}

/// Puts the names of the route's values, given as `[id, 42],[name, x]`, in their places in the path.
fn route(path: &str, values: &str) -> String {
    let pairs = values.strip_prefix('[').and_then(|values| values.strip_suffix(']')).unwrap_or_default();
    let mut route = format!("{path}/");
    // From the right, since literal segments tend to come first and a value may equal one.
    for (name, value) in
        Vec::from_iter(pairs.split("],[").filter_map(|pair| pair.split_once(", "))).into_iter().rev()
    {
        let is_literal = value.is_empty() || matches!(name, "controller" | "action" | "area" | "page");
        let is_whole = |&(at, _): &(usize, &str)| {
            route[..at].ends_with(['/', '.', '-']) && route[at + value.len()..].starts_with(['/', '.', '-'])
        };
        if let Some((at, _)) = route.rmatch_indices(value).find(is_whole).filter(|_| !is_literal) {
            route.replace_range(at..at + value.len(), &format!("{{{name}}}"));
        }
    }
    route.pop();
    route
}

struct Request {
    origin: Origin,
    start: Forwarded,
}

/// By activity path.
#[derive(Default)]
pub struct Requests(FxHashMap<Vec<u32>, Request>);

impl Requests {
    /// The request that an activity is or lies inside, or 0.
    pub fn context_of(&self, activity: &[u8; 16]) -> u32 {
        let path = activity_path::decode(activity);
        (1..=path.len())
            .rev()
            .find_map(|len| self.0.get(&path[..len]))
            .map_or(0, |request| request.origin.context)
    }

    /// Returns the request that the thread now works for.
    pub fn take(
        &mut self,
        event: Forwarded,
        activity: &[u8; 16],
        origin: Origin,
        output: &mut Output<impl Write>,
    ) -> u32 {
        let path = activity_path::decode(activity);
        if !event.name.ends_with("BeginRequest") {
            self.0
                .remove(&path)
                .into_iter()
                .for_each(|request| request.write(origin.time, Some(&event), output));
            return 0;
        }
        if path.is_empty() || self.0.len() >= MAX_OPEN {
            output.writer.cover(
                EventGroup::Http,
                Accuracy::LowerBound,
                "some requests could not be told apart",
            );
            return 0;
        }
        let origin = Origin { context: output.rows.next_context(), stack: None, ..origin };
        self.0.insert(path, Request { origin, start: event });
        origin.context
    }

    pub fn finish(&mut self, end: u64, output: &mut Output<impl Write>) -> io::Result<()> {
        self.0.drain().try_for_each(|(_, request)| {
            request.write(end, None, output);
            output.flush_if_full()
        })
    }
}

impl Request {
    fn write(self, end: u64, outcome: Option<&Forwarded>, output: &mut Output<impl Write>) {
        let [method, path, query, trace, id] =
            ["method", "path", "query", "trace", "id"].map(|name| self.start.field(name));
        let trace = if trace.is_empty() { id } else { trace };
        output.write(
            EventKind::Request,
            self.origin,
            end,
            &format!("{method} {path}{query}"),
            |event, writer| {
                event.tag = writer.text(trace);
                event.unfinished = outcome.is_none();
                if let Some(outcome) = outcome {
                    event.detail = writer.text(&route(path, outcome.field("values")));
                    event.code = outcome.field("status").parse().unwrap_or(0);
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::route;

    #[test]
    fn routes_are_rebuilt_from_their_values() {
        assert_eq!(route("/orders", ""), "/orders");
        assert_eq!(route("/v1/orders/1/lines/1", "[id, 1],[line, 1]"), "/v1/orders/{id}/lines/{line}");
        assert_eq!(
            route("/Home/Show/Home", "[controller, Home],[action, Show],[id, Home]"),
            "/Home/Show/{id}"
        );
        assert_eq!(route("/files/a/b.txt", "[rest, a/b.txt],[page, ]"), "/files/{rest}");
    }
}
