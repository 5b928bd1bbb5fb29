//! The options of `clrscope agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;

use crate::record::args::{Backend, HostArgs};
use crate::times::{duration, positive_duration};

pub const EXAMPLES: &str = "\
Examples:
  sudo clrscope agent                              Keep a week of every .NET process, in at most 1 GB
  sudo clrscope agent --on-cpu 150                 Record a timeline of any that uses 1.5 CPUs
  sudo clrscope agent --pyroscope http://localhost:4040
  sudo clrscope report /var/lib/clrscope --at 03:12";

#[derive(Args)]
pub struct Agent {
    /// Where to keep the snapshots
    #[arg(long, value_name = "DIR", default_value = "/var/lib/clrscope")]
    pub dir: PathBuf,
    #[command(flatten)]
    pub host: HostArgs,
    /// Samples for each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub frequency: u32,
    /// How to take samples
    #[arg(long, value_enum, default_value_t = Backend::Auto, ignore_case = true)]
    pub backend: Backend,
    /// Begin a new snapshot, and push the last, this often
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = rotation)]
    pub rotate: Duration,
    /// Delete the oldest snapshots to stay under this size
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = size)]
    pub max_size: ByteSize,
    /// Delete snapshots of this age
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = age)]
    pub max_age: Duration,
    /// Serve /healthz and /metrics here
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7464")]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub triggers: TriggerArgs,
    #[command(flatten)]
    pub push: PushArgs,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Triggers, besides SIGUSR1")]
pub struct TriggerArgs {
    /// Record a timeline of a process that uses this much CPU, where 100 is one CPU
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub on_cpu: Option<f64>,
    /// The time over which that is averaged, up to 30s
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = cpu_window)]
    pub cpu_window: Duration,
    /// The same for a GC pause this long. It keeps an event session open in each process
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub on_gc_pause: Option<Duration>,
    /// The same for an ASP.NET Core request this slow. It keeps an event session open in each process
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub on_slow_request: Option<Duration>,
    /// How long each timeline is, up to 5m
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = capture)]
    pub capture: Duration,
    /// How long a process is left alone after one
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub cool_down: Duration,
    /// The events of each timeline, as for `record`. A slow request adds http
    #[arg(long, value_name = "CHANGES", value_delimiter = ',', allow_hyphen_values = true, value_parser = crate::record::args::event_change)]
    pub events: Vec<(clrscope_snapshot::EventGroup, bool)>,
}

#[derive(Args)]
#[command(next_help_heading = "Pushing")]
pub struct PushArgs {
    /// Push to the Grafana Pyroscope at this address
    #[arg(long, value_name = "URL")]
    pub pyroscope: Option<String>,
    /// Send it the headers in this file, one `Name: value` to a line
    #[arg(long, value_name = "FILE", requires = "pyroscope")]
    pub pyroscope_headers: Option<PathBuf>,
    /// Push OTLP profiles over HTTP to this address, such as http://localhost:4318
    #[arg(long, value_name = "URL")]
    pub otlp: Option<String>,
    /// Send it the headers in this file
    #[arg(long, value_name = "FILE", requires = "otlp")]
    pub otlp_headers: Option<PathBuf>,
    /// Trust only the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Send headers to another machine even without TLS
    #[arg(long)]
    pub allow_plain_headers: bool,
    /// Add a label to every profile; repeat it for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
}

fn within(text: &str, seconds: std::ops::RangeInclusive<u64>) -> Result<Duration, String> {
    let [least, most] = [*seconds.start(), *seconds.end()].map(Duration::from_secs);
    let complaint = || {
        format!(
            "it must be from {} to {}",
            humantime::format_duration(least),
            humantime::format_duration(most)
        )
    };
    Some(duration(text)?).filter(|time| (least..=most).contains(time)).ok_or_else(complaint)
}

fn rotation(text: &str) -> Result<Duration, String> {
    within(text, 1..=3600)
}

fn cpu_window(text: &str) -> Result<Duration, String> {
    within(text, 1..=super::triggers::LEAD_IN.as_secs())
}

fn capture(text: &str) -> Result<Duration, String> {
    within(text, 1..=300)
}

/// These two decide what is deleted, so a bare number is not guessed at.
fn with_unit<'a>(text: &'a str, example: &str) -> Result<&'a str, String> {
    if text.trim().parse::<f64>().is_ok() {
        Err(format!("give it a unit, as in {example}"))
    } else {
        Ok(text)
    }
}

fn age(text: &str) -> Result<Duration, String> {
    positive_duration(with_unit(text, "7d")?)
}

fn size(text: &str) -> Result<ByteSize, String> {
    let size = with_unit(text, "500MB")?.trim().parse().ok().filter(|&size| size >= ByteSize::kb(10));
    size.ok_or_else(|| "expected a size of 10kB or more, such as 500MB or 2GiB".to_owned())
}

fn percent(text: &str) -> Result<f64, String> {
    let percent =
        text.trim().trim_end_matches('%').parse().ok().filter(|percent| (1.0..1e6).contains(percent));
    percent.ok_or_else(|| "expected a percentage of one CPU, such as 80 or 250".to_owned())
}

fn label(text: &str) -> Result<(String, String), String> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "._".contains(character))
    };
    let pair = text.split_once('=').filter(|(name, value)| is_name(name) && !value.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "expected NAME=VALUE, with a name of letters, digits, dots and underscores".to_owned())
}
