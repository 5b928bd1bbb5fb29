//! Tries each thing that a recording needs, and says how to mend what fails.

use std::rc::Rc;
use std::time::Duration;

use clr_symbols::{AddressSpace, NameSources, Runtime, Target};
use diagnostics_ipc::client;

use crate::backend::in_process;
use crate::host::discover;
use crate::host::port::DiagnosticsPort;
use crate::host::target::ProcTarget;
use crate::{event_pipe, notes};

const PORT_DEADLINE: Duration = Duration::from_secs(2);

/// How much a finding matters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It works.
    Works,
    /// Recording works, with less.
    Limited,
    /// Nothing can be recorded.
    Blocked,
}

/// The result of one check.
pub struct Finding {
    /// What was checked.
    pub subject: &'static str,
    /// How it went.
    pub verdict: Verdict,
    /// What was found, with the fix if one is needed.
    pub detail: String,
}

fn finding(
    subject: &'static str,
    result: Result<impl ToString, impl ToString>,
    on_failure: Verdict,
) -> Finding {
    match result {
        Ok(detail) => Finding { subject, verdict: Verdict::Works, detail: detail.to_string() },
        Err(detail) => Finding { subject, verdict: on_failure, detail: detail.to_string() },
    }
}

/// Checks the back ends.
pub fn check_machine() -> Vec<Finding> {
    let detail = "your own .NET processes, through a library that is loaded into them".to_owned();
    let findings = [Finding { subject: "in-process", verdict: Verdict::Works, detail }].into_iter();
    cfg_select! {
        unix => check_kernel().into_iter().chain(findings).collect(),
        _ => findings.collect(),
    }
}

#[cfg(unix)]
fn check_kernel() -> Vec<Finding> {
    use crate::backend::{self, BackendKind, Scope};
    /// So long that no sample is taken.
    const TRIAL_PERIOD_NS: u64 = 1_000_000_000;
    let [ebpf, perf] = [BackendKind::Ebpf, BackendKind::Perf].map(|kind| {
        backend::start(Some(kind), &Scope::Process(std::process::id()), TRIAL_PERIOD_NS, None, false)
            .map(|started| started.kernel.is_some())
    });
    let perf = perf.map(|sees_kernel| {
        if sees_kernel {
            "any process, with kernel stacks"
        } else {
            "your own processes, without kernel stacks"
        }
    });
    let mut findings = vec![
        finding("eBPF", ebpf.map(|_| "any process, with whole user and kernel stacks"), Verdict::Limited),
        finding("perf events", perf, Verdict::Limited),
    ];
    let missing = crate::host::capabilities::missing().map(|need| {
        let detail = format!(
            "missing; it is for {}. Run with sudo, or grant it to the unit or container",
            need.purpose
        );
        Finding { subject: need.name, verdict: Verdict::Limited, detail }
    });
    findings.extend(missing);
    findings
}

/// Checks one process.
pub fn check_process(pid: u32) -> Vec<Finding> {
    let target = Rc::new(ProcTarget::new(pid, None));
    let runtime = discover::check(pid, false);
    let described = runtime.as_ref().map(|runtime| {
        let name = target.name().unwrap_or_default();
        format!(
            "{name} (pid {pid}) runs on {}",
            runtime.map(|runtime| runtime.to_string()).unwrap_or_default()
        )
    });
    let mut findings = vec![finding("process", described, Verdict::Blocked)];
    let Ok(Some(runtime)) = runtime else { return findings };
    let stopped = target.status().is_some_and(|status| status.is_stopped);
    let state = if stopped { Err("it is stopped; continue it with kill -CONT") } else { Ok("running") };
    findings.push(finding("state", state, Verdict::Limited));
    if matches!(runtime, Runtime::CoreClr(_) | Runtime::Framework) {
        findings.push(finding("profiler library", in_process::check(pid), Verdict::Limited));
        findings.push(finding("tracing", in_process::check_tracing(pid), Verdict::Limited));
    }
    let limit = notes::about_runtime(runtime, &target).map(|note| format!("it {note}"));
    match runtime {
        Runtime::CoreClr(_) => {
            let (port, memory) = (check_port(&target), limit.map_or_else(|| check_memory(&target), Err));
            let files = target.perf_map_files();
            let has_names = port.is_ok() || memory.is_ok() || files.text.or(files.jitdump).is_some();
            findings.extend([
                finding("diagnostics port", port, Verdict::Limited),
                finding("runtime memory", memory, Verdict::Limited),
            ]);
            let names = has_names
                .then_some("compiled methods will be named")
                .ok_or("compiled methods will be unknown; mend either line above");
            findings.push(finding("names", names, Verdict::Limited));
        }
        Runtime::Framework => {}
        Runtime::Mono | Runtime::UnityMono => {
            findings.push(finding("names", limit.map_or(Ok("from its perf map"), Err), Verdict::Limited))
        }
        Runtime::NativeAot | Runtime::Il2Cpp => {
            let detail = "from its native symbols; if it is stripped, keep its .dbg or .debug file beside it"
                .to_owned();
            findings.push(Finding { subject: "names", verdict: Verdict::Works, detail });
        }
    }
    findings
}

fn check_port(target: &ProcTarget) -> Result<&'static str, String> {
    if event_pipe::is_turned_off(target) {
        return Err(
            "it is turned off by DOTNET_EnableDiagnostics=0; names are read from memory instead".to_owned()
        );
    }
    let port = DiagnosticsPort::of(target).ok_or("the process has exited")?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| error.to_string())?;
    match runtime.block_on(async { tokio::time::timeout(PORT_DEADLINE, client::process_info(&port)).await }) {
        Ok(Ok(_)) => Ok("it answers"),
        Ok(Err(client::Error::Io(error))) => Err(port.explain(&error)),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("it does not answer; the process may be stopped or starved of CPU".to_owned()),
    }
}

fn check_memory(target: &Rc<ProcTarget>) -> Result<&'static str, String> {
    let mut space = AddressSpace::new(
        target.clone(),
        Rc::default(),
        NameSources { events: false, memory: true, perf_map: false },
    );
    for entry in target.read_mappings().into_iter().flatten().filter(|entry| entry.is_executable) {
        space.map(0, entry.range, entry.mapping);
    }
    space
        .memory_obstacle()
        .map_or(Ok("it can be read, and its layout is known"), |obstacle| Err(obstacle.to_owned()))
}
