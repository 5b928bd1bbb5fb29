//! The filters, as the command line and the viewer's addresses spell them.

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clrscope_analysis::{Activity, Filters, Measure, MethodId, Named, Snapshot, SubsystemRule};

use crate::times::TimeArgs;

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// What to weigh stacks by [default: cpu, or wall with --state and for tracing]
    #[arg(long, value_parser = named::<Measure>(), ignore_case = true)]
    pub measure: Option<Measure>,
    #[command(flatten)]
    pub times: TimeArgs,
    /// Keep one process; a name may be a glob
    #[arg(long, value_name = "PID|NAME")]
    pub process: Option<String>,
    /// Keep the processes of one container
    #[arg(long, value_name = "ID")]
    pub container: Option<String>,
    /// Keep the processes of a pod, by its name or uid
    #[arg(long, value_name = "GLOB")]
    pub pod: Option<String>,
    /// Keep the processes of a systemd unit
    #[arg(long, value_name = "GLOB")]
    pub unit: Option<String>,
    /// Keep this thread; a name may be a glob. Repeat it for several
    #[arg(long, value_name = "TID|NAME")]
    pub thread: Vec<String>,
    /// Keep the time in these states, or waiting for these reasons [default: all but idle]
    #[arg(long, value_delimiter = ',', value_parser = state(), ignore_case = true)]
    pub state: Vec<Vec<Activity>>,
    /// Keep the time spent for requests with a matching path, route or trace id
    #[arg(long, value_name = "GLOB")]
    pub request: Option<String>,
    /// Keep the time inside the regions that the application marked with a matching name
    #[arg(long, value_name = "GLOB")]
    pub region: Option<String>,
    /// Keep the events with a matching type, path, peer or command
    #[arg(long, value_name = "GLOB")]
    pub name: Option<String>,
    /// Keep the stacks that pass through a matching method
    #[arg(long, value_name = "GLOB")]
    pub method: Option<String>,
    /// Keep the stacks that pass through this namespace or type
    #[arg(long, value_name = "PREFIX")]
    pub namespace: Option<String>,
    /// Keep the stacks that pass through the method of this very name, and start them there
    #[arg(long, value_name = "NAME")]
    pub focus: Option<String>,
    /// Leave out the stacks that pass through a matching method
    #[arg(long, value_name = "GLOB")]
    pub hide: Vec<String>,
    /// Keep one subsystem, such as GC, JSON or "User code"
    #[arg(long, value_name = "NAME")]
    pub subsystem: Option<String>,
    /// Add a subsystem of your own, by a namespace or an assembly
    #[arg(long, value_name = "NAME=CODE")]
    pub define: Vec<SubsystemRule>,
}

impl FilterArgs {
    pub fn focus_in(&self, snapshot: &Snapshot) -> Option<MethodId> {
        snapshot.methods.find(self.focus.as_deref()?).filter(|&method| method != snapshot.methods.framework())
    }

    pub fn filters(&self, snapshot: &Snapshot) -> Filters {
        let [from, to] = self.times.offsets_in(&snapshot.tables);
        Filters {
            from,
            to,
            pod: self.pod.clone(),
            unit: self.unit.clone(),
            process: self.process.clone(),
            container: self.container.clone(),
            threads: self.thread.clone(),
            activities: self.state.concat(),
            request: self.request.clone(),
            region: self.region.clone(),
            name: self.name.clone(),
            method: self.method.clone(),
            namespace: self.namespace.clone(),
            focus: self.focus.clone(),
            hidden: self.hide.clone(),
            subsystem: self.subsystem.clone(),
            subsystem_rules: self.define.clone(),
        }
    }
}

fn choices<T: Named>() -> impl Iterator<Item = PossibleValue> {
    T::all().map(|choice| PossibleValue::new(choice.name()).help(choice.description()))
}

pub fn named<T: Named + Send + Sync>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices::<T>()).try_map(|name| T::from_name(&name).ok_or("no such choice"))
}

fn state() -> impl TypedValueParser<Value = Vec<Activity>> {
    let sets = [
        PossibleValue::new("waiting").help("Every wait but idle"),
        PossibleValue::new("all").help("Idle time too"),
    ];
    PossibleValuesParser::new(sets.into_iter().chain(choices::<Activity>()))
        .try_map(|name| Activity::named(&name).ok_or("no such state"))
}
