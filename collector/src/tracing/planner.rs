//! Chooses the methods of each module, and knows what each probe stands for.

use std::path::Path;
use std::rc::Rc;

use clr_symbols::{LoadedAssembly, Name, Source, Statement, Traceable};
use clrscope_snapshot::{Function, FunctionKind, is_framework};
use profiler_link::{FIRST_PROBE, JIT, Loaded, OVERFLOW, Plan, Planned};

use super::TracingOptions;
use super::rows::{Place, Traced};
use crate::host::target::ProcTarget;

const PLATFORM_FOLDERS: [&str; 3] = ["/shared/Microsoft.", "dotnet/sdk/", "/Microsoft.NET/"];
const METHOD_TOKEN: u32 = 0x0600_0000;
/// Far more methods and statements than any process has.
const MAX_PROBES: usize = 1 << 22;
const MAX_METADATA_BYTES: usize = 1 << 30;

struct Probe {
    assembly: Rc<LoadedAssembly>,
    row: u32,
    is_resumption: bool,
    statement: Option<Statement>,
}

pub struct Planner {
    options: TracingOptions,
    target: Rc<ProcTarget>,
    /// From [`FIRST_PROBE`] on.
    probes: Vec<Probe>,
    metadata_bytes: usize,
}

fn is_application(name: &str, path: &str) -> bool {
    let path = path.replace('\\', "/");
    !is_framework(name) && !PLATFORM_FOLDERS.iter().any(|folder| path.contains(folder))
}

impl Planner {
    pub fn new(options: TracingOptions, target: Rc<ProcTarget>) -> Self {
        Self { options, target, probes: Vec::new(), metadata_bytes: 0 }
    }

    /// Adds what is left out, and why, to `news`.
    pub fn plan(&mut self, loaded: Loaded, path: &str, news: &mut Traced) -> Plan {
        let mut plan = Plan { module: loaded.id, methods: Vec::new() };
        let TracingOptions { counts_lines, include, exclude } = self.options.clone();
        let opened =
            LoadedAssembly::open(Source::shared(self.target.clone()).skip(loaded.base), Path::new(path))
                .filter(|_| loaded.base != 0);
        let file_name = path.rsplit(['/', '\\']).next().unwrap_or_default();
        let name = opened.as_ref().map_or(file_name, |assembly| &assembly.module().name).to_owned();
        let stem = name.trim_end_matches(".dll").trim_end_matches(".exe");
        let is_excluded = |name: &str| exclude.as_ref().is_some_and(|exclude| exclude(name));
        let is_whole = include
            .as_ref()
            .map_or_else(|| is_application(&name, path), |include| include(stem) || include(&name));
        if is_excluded(stem) || is_excluded(&name) || !(is_whole || include.is_some()) {
            return plan;
        }
        let copied = opened
            .filter(|_| self.metadata_bytes < MAX_METADATA_BYTES)
            .and_then(|mut assembly| Some((assembly.copy_metadata()?, Rc::new(assembly))));
        let Some((metadata_bytes, assembly)) = copied else {
            let reason =
                if loaded.base == 0 { "it was made at run time" } else { "its metadata cannot be read" };
            news.untraced.extend(
                (is_whole && !path.starts_with("RefEmit_"))
                    .then(|| (format!("Every method of {name}"), reason.to_owned())),
            );
            return plan;
        };
        let is_wanted = |&row: &u32| {
            let fits = |Name { name, parameters, .. }| {
                let name = name + &parameters;
                (is_whole || include.as_ref().is_some_and(|include| include(&name))) && !is_excluded(&name)
            };
            (is_whole && exclude.is_none()) || assembly.name(row).is_some_and(fits)
        };
        for (row, kind) in
            assembly.methods().filter(is_wanted).filter_map(|row| Some((row, assembly.traceable(row)?)))
        {
            let refusal = match kind {
                _ if loaded.is_fixed != 0 => {
                    news.untraced.push((
                        format!("Every method of {name}"),
                        "it can be unloaded, so the runtime will not compile it again".to_owned(),
                    ));
                    break;
                }
                Traceable::Not(reason) => Some(reason),
                _ => (self.probes.len() >= MAX_PROBES).then_some("there are too many methods"),
            };
            if let Some(reason) = refusal {
                news.untraced
                    .extend(assembly.name(row).map(|own| (own.name + &own.parameters, reason.to_owned())));
                continue;
            }
            let statements = if counts_lines { assembly.statements(row, &*self.target) } else { Vec::new() };
            let offsets = statements.iter().map(|statement| statement.il_offset).collect();
            plan.methods.push(Planned {
                token: METHOD_TOKEN | row,
                probe: FIRST_PROBE + self.probes.len() as u32,
                statements: offsets,
            });
            let probe = |statement| Probe {
                assembly: assembly.clone(),
                row,
                is_resumption: kind == Traceable::Resumption,
                statement,
            };
            self.probes.extend([None].into_iter().chain(statements.into_iter().map(Some)).map(probe));
        }
        self.metadata_bytes += if plan.methods.is_empty() { 0 } else { metadata_bytes };
        let fault =
            (counts_lines && !plan.methods.is_empty()).then(|| assembly.pdb_fault(&*self.target)).flatten();
        news.notes.extend(fault.map(|fault| format!("{name} has calls but no lines, since {fault}.")));
        plan
    }

    fn probe(&self, probe: u32) -> Option<&Probe> {
        self.probes.get(probe.checked_sub(FIRST_PROBE)? as usize)
    }

    /// `None` unless it is a number of ours.
    pub fn is_statement(&self, probe: u32) -> Option<bool> {
        self.probe(probe)
            .map(|probe| probe.statement.is_some())
            .or([OVERFLOW, JIT].contains(&probe).then_some(false))
    }

    pub fn place(&self, number: u32) -> Place {
        let marker = |name: &str, kind: FunctionKind| Place {
            function: Function { name: name.to_owned(), kind: kind.into(), ..Function::default() },
            ..Place::default()
        };
        let Some((probe, name)) =
            self.probe(number).and_then(|probe| Some((probe, probe.assembly.name(probe.row)?)))
        else {
            return match number {
                OVERFLOW => marker("[truncated]", FunctionKind::Truncated),
                JIT => marker("[JIT]", FunctionKind::Stub),
                _ => marker("[unknown: its assembly's metadata cannot be read]", FunctionKind::Unknown),
            };
        };
        Place {
            function: Function {
                name: name.name,
                parameters: name.parameters,
                module: None,
                kind: name.kind.into(),
                method_row: probe.row,
            },
            module: Some(probe.assembly.module().clone()),
            is_resumption: probe.is_resumption,
            statement: probe
                .statement
                .as_ref()
                .map(|statement| (statement.il_offset, (*statement.file).clone(), statement.line)),
        }
    }
}
