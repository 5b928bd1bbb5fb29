//! The profiles in a project's `Properties/launchSettings.json`.

use std::ffi::OsString;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use clrscope_collector::Program;
use regex::{Captures, Regex};

use super::node::{Node, Source, program_path};
use super::{Configuration, runnable};
use crate::text_file;

/// Visual Studio fills in `$(Property)` and `%VARIABLE%`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\((\w+)\)|%(\w+)%").expect("the pattern is valid"));

struct Project {
    folder: PathBuf,
    name: String,
    /// The assembly that was built last.
    target: Option<PathBuf>,
}

fn child_named(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Option<PathBuf> {
    let found = folder
        .read_dir()
        .ok()?
        .flatten()
        .find(|entry| is_wanted(&entry.file_name().to_string_lossy().to_lowercase()));
    Some(found?.path())
}

impl Project {
    fn at(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let file = child_named(&folder, |name| {
            [".csproj", ".fsproj", ".vbproj"].iter().any(|ending| name.ends_with(ending))
        });
        let name = file
            .as_deref()
            .map_or(folder.file_name(), Path::file_stem)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        // Only a program has this file. Those of the projects that it refers to may be there too.
        let built = walkdir::WalkDir::new(folder.join("bin")).max_depth(4).into_iter().flatten().filter_map(
            |entry| {
                let stem = entry.file_name().to_str()?.strip_suffix(".runtimeconfig.json")?;
                let assembly = entry.path().with_file_name(format!("{stem}.dll"));
                Some((stem == name, assembly.metadata().ok()?.modified().ok()?, assembly))
            },
        );
        Ok(Self { target: built.max().map(|(.., assembly)| assembly), folder, name })
    }

    fn built(&self, needed_by: &Node) -> Result<&Path> {
        let advice = || {
            format!(
                "{} holds no program. Build it first, with dotnet build -c Release",
                self.folder.join("bin").display()
            )
        };
        self.target.as_deref().ok_or_else(|| needed_by.fault(advice()))
    }

    fn property(&self, name: &str, node: &Node) -> Result<String> {
        Ok(match &*name.to_lowercase() {
            "projectdir" => format!("{}{MAIN_SEPARATOR}", self.folder.display()),
            "msbuildprojectdirectory" => self.folder.display().to_string(),
            "projectname" | "msbuildprojectname" => self.name.clone(),
            "targetpath" => self.built(node)?.display().to_string(),
            "targetdir" | "outdir" => format!(
                "{}{MAIN_SEPARATOR}",
                self.built(node)?.with_file_name("").components().as_path().display()
            ),
            _ => std::env::var(name).map_err(|_| {
                node.fault(format!(
                    "only MSBuild knows $({name}). Write out its value, or set it as an environment variable"
                ))
            })?,
        })
    }

    fn expand(&self, text: &str, node: &Node) -> Result<String> {
        let mut fault = None;
        let expanded = PLACEHOLDER.replace_all(text, |found: &Captures| match found.get(1) {
            Some(name) => {
                self.property(name.as_str(), node).map_err(|error| fault = Some(error)).unwrap_or_default()
            }
            None => std::env::var(&found[2]).unwrap_or(found[0].to_owned()),
        });
        fault.map_or(Ok(expanded.into_owned()), Err)
    }

    fn program(&self, profile: &Node) -> Result<Program> {
        let required =
            |key: &str| profile.get(key)?.ok_or_else(|| profile.fault(format!("it has no '{key}'")));
        let (kind, expanded) = (required("commandName")?, |node: &Node| self.expand(node.text()?, node));
        let mut command = vec![match &*kind.text()?.to_lowercase() {
            "project" => self.built(kind)?.into(),
            "executable" => program_path(&expanded(required("executablePath")?)?, &self.folder),
            _ => return Err(kind.fault("clrscope runs only Project and Executable profiles. Start this one as usual, and attach to it")),
        }];
        // Split first, so that a folder with a space in it stays one argument.
        if let Some(node) = profile.get("commandLineArgs")? {
            for word in node.words(winsplit::split)? {
                command.push(self.expand(&word, node)?.into());
            }
        }
        let mut program = Program::new(runnable(command));
        let folder = profile.get("workingDirectory")?.map(|node| node.folder(&expanded(node)?, &self.folder));
        program.folder = Some(folder.transpose()?.unwrap_or(self.folder.clone()));
        let urls = profile.get("applicationUrl")?.map(expanded).transpose()?;
        let own = [("DOTNET_LAUNCH_PROFILE", Some(profile.key.clone())), ("ASPNETCORE_URLS", urls)];
        program
            .variables
            .extend(own.into_iter().filter_map(|(name, value)| Some((OsString::from(name), value?.into()))));
        program.variables.extend(
            profile
                .get("environmentVariables")?
                .map(|table| table.variables(expanded))
                .transpose()?
                .unwrap_or_default(),
        );
        Ok(program)
    }
}

fn profiles(path: &Path, folder: &Path) -> Result<Vec<Configuration>> {
    let (text, project) = (text_file::read(path)?, Project::at(folder)?);
    let root = Source { path, text: &text }.json()?;
    let configuration = |profile: &Node| Configuration {
        name: profile.key.clone(),
        project: Some(project.name.clone()),
        program: project.program(profile),
        settings: Default::default(),
    };
    Ok(root
        .get("profiles")?
        .map(Node::entries)
        .transpose()?
        .into_iter()
        .flatten()
        .map(configuration)
        .collect())
}

/// `None` if the folder has no such file.
pub fn read(folder: &Path) -> Option<Result<Vec<Configuration>>> {
    let properties = ["Properties", "properties", "My Project"].map(|name| folder.join(name));
    let path = properties
        .iter()
        .find_map(|properties| child_named(properties, |name| name == "launchsettings.json"))?;
    Some(profiles(path.strip_prefix(".").unwrap_or(&path), folder))
}
