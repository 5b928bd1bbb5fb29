//! Which samples to look at. Filters intersect.

use std::time::Duration;

use clrscope_snapshot::{Tables, Thread};
use wildmatch::WildMatch;

use crate::activity::Activity;
use crate::subsystems::SubsystemRule;

/// Which samples to keep. The default keeps all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filters {
    /// Since the start of the recording.
    pub from: Option<Duration>,
    /// Since the start of the recording.
    pub to: Option<Duration>,
    /// A pid, or a glob for a process's name.
    pub process: Option<String>,
    /// The start of a container's id.
    pub container: Option<String>,
    /// A glob for a pod's uid, name, or `NAMESPACE/NAME`.
    pub pod: Option<String>,
    /// A glob for a systemd unit, which may leave out `.service`.
    pub unit: Option<String>,
    /// Thread ids, or globs for threads' names. None keeps all.
    pub threads: Vec<String>,
    /// None keeps all but idle time.
    pub activities: Vec<Activity>,
    /// A glob for a request's path, route or trace id, or `#` and its number.
    pub request: Option<String>,
    /// A glob for the name of a region that the application marked.
    pub region: Option<String>,
    /// A glob for the type, path, peer or command of an event. Samples pass regardless.
    pub name: Option<String>,
    /// A glob for a method anywhere in the stack.
    pub method: Option<String>,
    /// The namespace or type of a method anywhere in the stack.
    pub namespace: Option<String>,
    /// The very name of another method that must be in the stack.
    pub focus: Option<String>,
    /// Globs for methods whose stacks are left out.
    pub hidden: Vec<String>,
    /// The name of a subsystem.
    pub subsystem: Option<String>,
    /// The user's own subsystems, which filter nothing by themselves.
    pub subsystem_rules: Vec<SubsystemRule>,
}

/// A pattern that starts with `=` matches only the very text after it.
pub fn glob(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let (exact, glob) =
        (pattern.strip_prefix('=').map(String::from), WildMatch::new_case_insensitive(pattern));
    move |text| exact.as_ref().map_or_else(|| glob.matches(text), |exact| exact == text)
}

pub(crate) fn id_or_name_matcher(pattern: &str) -> impl Fn(u32, &str) -> bool + use<> {
    let (wanted_id, matches) = (pattern.parse().ok(), glob(pattern));
    move |id, name| wanted_id == Some(id) || matches(name)
}

/// A pattern may leave out a method's parameters, and any of the namespaces and types before its name.
pub fn method_matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let (is_exact, globs) = (pattern.starts_with('='), [glob(pattern), glob(&format!("*.{pattern}"))]);
    move |name| {
        let plain = name.split_once('(').map_or(name, |(plain, _)| plain).trim_end_matches(" [kernel]");
        if is_exact { globs[0](name) } else { globs.iter().any(|matches| matches(name) || matches(plain)) }
    }
}

pub(crate) fn is_in_namespace(name: &str, namespace: &str) -> bool {
    let namespace = namespace.trim_end_matches('.');
    name.split_at_checked(namespace.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(namespace) && rest.starts_with(['.', '<']))
}

fn is_any(names: &[&str], test: &Option<impl Fn(&str) -> bool>) -> bool {
    test.as_ref().is_none_or(|test| names.iter().any(|name| !name.is_empty() && test(name)))
}

impl Filters {
    /// Only those that choose processes.
    pub fn of_processes(&self) -> Self {
        let Self { process, container, pod, unit, .. } = self.clone();
        Self { process, container, pod, unit, ..Self::default() }
    }

    /// Whether any filter is set.
    pub fn is_set(&self) -> bool {
        *self != Self { subsystem_rules: self.subsystem_rules.clone(), ..Self::default() }
    }

    pub(crate) fn thread_matcher(&self, tables: &Tables) -> impl Fn(&Thread) -> bool {
        let is_process = self.process.as_deref().map(id_or_name_matcher);
        let [is_pod, is_unit] = [&self.pod, &self.unit].map(|pattern| pattern.as_deref().map(glob));
        let threads = Vec::from_iter(self.threads.iter().map(|pattern| id_or_name_matcher(pattern)));
        move |thread| {
            let process = &tables.processes[thread.process as usize];
            // Either may be the short form of the id.
            let is_container = |id: &String| {
                !process.container.is_empty()
                    && id
                        .rsplit("://")
                        .next()
                        .unwrap_or_default()
                        .bytes()
                        .zip(process.container.bytes())
                        .all(|(given, own)| given.eq_ignore_ascii_case(&own))
            };
            let pods = [
                &process.pod_uid,
                &process.pod_name,
                process.pod_name.rsplit('/').next().unwrap_or_default(),
            ];
            let units = [&process.unit, process.unit.trim_end_matches(".service")];
            is_process.as_ref().is_none_or(|matches| matches(process.pid, &process.name))
                && is_any(&pods, &is_pod)
                && is_any(&units, &is_unit)
                && self.container.as_ref().is_none_or(is_container)
                && (threads.is_empty() || threads.iter().any(|matches| matches(thread.tid, &thread.name)))
        }
    }
}
