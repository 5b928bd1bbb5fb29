//! `clrscope doctor`

use std::process::ExitCode;

use anyhow::Result;
use clrscope_analysis::printable;
use clrscope_collector::doctor::{self, Verdict};
use console::style;

use crate::output;

/// Fails only if nothing could be recorded.
pub fn run(process: Option<&str>) -> Result<ExitCode> {
    let pid = process.map(clrscope_collector::find_process).transpose()?;
    let mut findings = doctor::check_machine();
    findings.extend(pid.map(doctor::check_process).unwrap_or_default());
    output::print(|out| {
        findings.iter().try_for_each(|finding| {
            let verdict = match finding.verdict {
                Verdict::Works => style("ok").green(),
                Verdict::Limited => style("limited").yellow(),
                Verdict::Blocked => style("blocked").red(),
            };
            writeln!(out, "{verdict:<7}  {:<19}  {}", finding.subject, printable(&finding.detail))
        })
    })?;
    Ok(if findings.iter().any(|finding| finding.verdict == Verdict::Blocked) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}
