//! `clrscope env`: installs the profiler library, and prints the settings that load it at start.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use clrscope_collector::ELEVATED;
use clrscope_collector::library::{self, Flavour, Library};

use crate::output;

pub const EXAMPLES: &str = "\
Examples:
  clrscope env systemd > /etc/systemd/system/orders.service.d/clrscope.conf
  clrscope env container --install /opt/clrscope > clrscope.env
  clrscope env systemd --tracing -p Orders     To trace beside the APM agent that it runs with
  clrscope env service --name Orders --output C:\\Profiles
  clrscope env iis --name DefaultAppPool --framework";

#[derive(Args)]
pub struct Env {
    /// What to print them for [default: shell, or powershell on Windows]
    #[arg(value_enum, ignore_case = true)]
    place: Option<Place>,
    /// The name of the Windows service or the application pool
    #[arg(long, required_if_eq_any = [("place", "service"), ("place", "iis")])]
    name: Option<String>,
    /// Keep snapshots in this folder from the start [default: lie dormant until `record` connects]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Where to put the library. The process's user must be able to read it [default: beside this program]
    #[arg(long, value_name = "DIR")]
    install: Option<PathBuf>,
    /// Take the main slot, which tracing needs, and host the profiler that has it now
    #[arg(long)]
    tracing: bool,
    /// Keep the profilers that this running process has [default: those in our own environment]
    #[arg(short, long, value_name = "PID|NAME")]
    process: Option<String>,
    /// For .NET Framework 4, which has only the main slot
    #[arg(long)]
    framework: bool,
    /// For a process on musl, as on Alpine
    #[arg(long, conflicts_with_all = ["framework", "output"])]
    musl: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Place {
    /// Lines for `eval`
    Shell,
    /// Lines for PowerShell
    Powershell,
    /// A drop-in for a systemd unit
    Systemd,
    /// A file for `docker run --env-file`
    Container,
    /// PowerShell that adds them to a Windows service
    Service,
    /// PowerShell that adds them to an IIS application pool
    Iis,
}

type Variables = [(String, String)];

/// PowerShell also ends a string at a curly quote.
fn powershell(text: &str) -> String {
    let doubled = |character| {
        std::iter::repeat_n(
            character,
            1 + usize::from("'\u{2018}\u{2019}\u{201a}\u{201b}".contains(character)),
        )
    };
    format!("'{}'", String::from_iter(text.chars().flat_map(doubled)))
}

fn for_service(name: &str, variables: &Variables) -> Vec<String> {
    let names = Vec::from_iter(variables.iter().map(|(name, _)| &**name)).join("|");
    let entries =
        Vec::from_iter(variables.iter().map(|(name, value)| powershell(&format!("{name}={value}"))))
            .join(", ");
    vec![
        "# Run this as administrator, then restart the service.".to_owned(),
        format!("$key = {}", powershell(&format!(r"HKLM:\SYSTEM\CurrentControlSet\Services\{name}"))),
        format!(
            "$kept = @((Get-ItemProperty -LiteralPath $key).Environment | Where-Object {{ $_ -and $_ -notmatch '^({names}|CLRSCOPE_OUTPUT)=' }})"
        ),
        format!(
            "Set-ItemProperty -LiteralPath $key -Name Environment -Type MultiString -Value ($kept + @({entries}))"
        ),
    ]
}

fn for_pool(name: &str, variables: &Variables) -> Vec<String> {
    let filter = powershell(&format!(
        "system.applicationHost/applicationPools/add[@name=\"{name}\"]/environmentVariables"
    ));
    let head = [
        "# Run this as administrator, on IIS 10 or later. The pool then recycles.".to_owned(),
        format!("$pool = @{{ PSPath = 'MACHINE/WEBROOT/APPHOST'; Filter = {filter}; Name = '.' }}"),
    ];
    let set = |(name, value): &(String, String)| {
        [
            format!(
                "Remove-WebConfigurationProperty @pool -AtElement @{{ name = '{name}' }} -WarningAction SilentlyContinue"
            ),
            format!(
                "Add-WebConfigurationProperty @pool -Value @{{ name = '{name}'; value = {} }}",
                powershell(value)
            ),
        ]
    };
    head.into_iter().chain(variables.iter().flat_map(set)).collect()
}

fn lines(place: Place, name: &str, variables: &Variables, folders: &[&Path]) -> Vec<String> {
    let each = |line: &dyn Fn(&str, &str) -> String| {
        Vec::from_iter(variables.iter().map(|(name, value)| line(name, value)))
    };
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let in_unit =
        |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"));
    match place {
        Place::Shell => each(&|name, value| format!("export {name}={}", quoted(value))),
        Place::Powershell => each(&|name, value| format!("$env:{name} = {}", powershell(value))),
        Place::Systemd => {
            let output =
                folders.get(1).map(|folder| format!("ReadWritePaths={}", in_unit(&folder.to_string_lossy())));
            let settings =
                each(&|name, value| format!("Environment={}", in_unit(&format!("{name}={value}"))));
            ["[Service]".to_owned()].into_iter().chain(settings).chain(output).collect()
        }
        Place::Container => {
            let mount = |(folder, access): (&&Path, _)| {
                format!(" -v {}", quoted(&format!("{0}:{0}{access}", folder.display())))
            };
            let advice = format!(
                "# docker run --env-file THIS_FILE{} ...",
                String::from_iter(folders.iter().zip([":ro", ""]).map(mount))
            );
            [advice].into_iter().chain(each(&|name, value| format!("{name}={value}"))).collect()
        }
        Place::Service => for_service(name, variables),
        Place::Iis => for_pool(name, variables),
    }
}

pub fn run(args: &Env) -> Result<()> {
    let place = args.place.unwrap_or(if cfg!(windows) { Place::Powershell } else { Place::Shell });
    let is_for_windows = args.framework || matches!(place, Place::Service | Place::Iis);
    ensure!(
        cfg!(windows) || !is_for_windows,
        "that is for Windows, and installs its library. Run clrscope.exe there"
    );
    let (program, name) = (std::env::current_exe()?, args.name.as_deref().unwrap_or_default());
    let folder = std::path::absolute(args.install.as_deref().or(program.parent()).unwrap_or(Path::new(".")))?;
    let output = args.output.as_deref().map(std::path::absolute).transpose()?;
    let folders = Vec::from_iter([&*folder].into_iter().chain(output.as_deref()));
    let is_plain = |text: Option<&str>, others: &str| {
        text.is_some_and(|text| !text.contains(|one: char| one.is_control() || others.contains(one)))
    };
    ensure!(
        is_plain(folder.to_str(), ";="),
        "the runtime cannot load a profiler from a path with ; or = in it. Choose another with --install"
    );
    ensure!(
        is_plain(Some(name), "\"\\/") && output.iter().all(|output| is_plain(output.to_str(), "")),
        "--name or --output holds a character that it cannot have"
    );

    let pid = args.process.as_deref().map_or(Ok(std::process::id()), clrscope_collector::find_process)?;
    let library = Library::find(if args.musl { Flavour::Musl } else { Flavour::of_machine() })?;
    let install = || {
        if let Some(output) = &output {
            std::fs::create_dir_all(output)?;
            // The library starts it from there, under this name.
            library::install_file(
                &folder.join(format!("clrscope{}", std::env::consts::EXE_SUFFIX)),
                &std::fs::read(&program)?,
            )?;
        }
        library.install(&folder)
    };
    let path = install().with_context(|| format!("cannot install in {}; run {ELEVATED}, stop what uses it, or choose another folder with --install", folder.display()))?;
    let (path, environment) = (path.to_string_lossy(), library::environment_of(pid));
    let narrow = Library::find(Flavour::Windows32)
        .ok()
        .filter(|_| cfg!(windows))
        .map(|library| library.install(&folder))
        .transpose()?;
    let mut variables = match args.tracing || args.framework {
        true => library::tracer_variables(
            args.framework,
            &environment,
            (&path, narrow.as_deref().and_then(Path::to_str)),
        ),
        false => library::sampler_variables(&path, &environment),
    };
    variables.extend(
        output.iter().map(|output| (library::OUTPUT_VARIABLE.to_owned(), output.display().to_string())),
    );
    ensure!(
        variables.iter().all(|(_, value)| is_plain(Some(value), "")),
        "a variable of the other profiler holds a line break or another control character. Correct it first"
    );
    output::print(|out| {
        lines(place, name, &variables, &folders).iter().try_for_each(|line| writeln!(out, "{line}"))
    })?;
    match &output {
        Some(output) => say!(
            "The process's user must be able to read {} and write in {}.",
            folder.display(),
            output.display()
        ),
        None => say!(
            "The process's user must be able to read {}. Record it with `clrscope record -p PID {}`.",
            folder.display(),
            if args.tracing { "--mode tracing" } else { "--backend in-process" }
        ),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_paths_stay_text_in_each_form() {
        let variables = [("A".to_owned(), r#"it's "50%" \ $x’"#.to_owned())];
        let first = |place| {
            lines(place, "O'Brien", &variables, &[]).into_iter().find(|line| line.contains("50%")).unwrap()
        };
        assert_eq!(shlex::split(&first(Place::Shell)).unwrap()[1], format!("A={}", variables[0].1));
        assert_eq!(first(Place::Powershell), r#"$env:A = 'it''s "50%" \ $x’’'"#);
        assert_eq!(first(Place::Systemd), r#"Environment="A=it's \"50%%\" \\ $x’""#);
        assert!(lines(Place::Iis, "O'Brien", &variables, &[])[1].contains(r#"add[@name="O''Brien"]"#));
    }
}
