//! The variables that name a runtime's main profiler, and those that name the profilers which ours hosts.

use crate::Role;

/// Reads a variable of some process.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A profiler that hosts another by `OTHER_` keeps those variables, and is itself named by the first of these.
const PREFIXES: [&str; 2] = ["CLRSCOPE_OTHER_", "OTHER_"];
const ALL_PATHS: [&str; 4] = ["_PATH", "_PATH_32", "_PATH_64", "_PATH_ARM64"];
/// Those that this kind of process reads, in the runtime's order.
const OWN_PATHS: &[&str] = cfg_select! {
    target_arch = "aarch64" => &["_PATH_ARM64", "_PATH_64", "_PATH"],
    target_pointer_width = "64" => &["_PATH_64", "_PATH"],
    _ => &["_PATH_32", "_PATH"],
};

/// A profiler that is not ours.
#[derive(Debug, PartialEq)]
#[allow(missing_docs, reason = "each is a value, or the variable that it is from")]
pub struct Other {
    pub class: String,
    pub class_variable: String,
    pub path: Option<String>,
    pub path_variable: String,
}

fn family(is_framework: bool) -> &'static str {
    if is_framework { "COR" } else { "CORECLR" }
}

fn value(environment: Environment, name: &str) -> Option<String> {
    environment(name).filter(|value| !value.trim().is_empty())
}

/// With or without its braces, in either letter case.
pub fn parse_class(text: &str) -> Option<u128> {
    let groups = Vec::from_iter(text.trim().trim_matches(['{', '}']).split('-'));
    let is_sound = groups.iter().map(|group| group.len()).eq([8, 4, 4, 4, 12]) && !text.contains('+');
    u128::from_str_radix(&groups.concat(), 16).ok().filter(|_| is_sound)
}

/// Each variable may be a list, with `;` between the profilers.
fn named_by(class_variable: String, environment: Environment) -> Vec<Other> {
    let item = |name: &str, index| {
        Some(value(environment, name)?.split(';').nth(index)?.trim().to_owned())
            .filter(|item| !item.is_empty())
    };
    let other = |index| {
        let mut names = OWN_PATHS.iter().map(|suffix| format!("{class_variable}{suffix}"));
        let (path, path_variable) = names.clone().find_map(|name| Some((item(&name, index)?, name))).unzip();
        let path_variable = path_variable.or(names.next_back())?;
        Some(Other {
            class: item(&class_variable, index)?,
            class_variable: class_variable.clone(),
            path,
            path_variable,
        })
    };
    (0..).map_while(other).collect()
}

/// The profilers that ours is to host.
pub fn others(is_framework: bool, environment: Environment) -> Vec<Other> {
    let lists = PREFIXES
        .iter()
        .map(|prefix| named_by(format!("{prefix}{}_PROFILER", family(is_framework)), environment));
    lists.into_iter().find(|others| !others.is_empty()).unwrap_or_default()
}

/// The profiler that a runtime gives its main slot, unless that is ours.
pub fn holder(is_framework: bool, environment: Environment) -> Option<Other> {
    let family = family(is_framework);
    value(environment, &format!("{family}_ENABLE_PROFILING")).filter(|switch| switch.trim() != "0")?;
    let holder = named_by(format!("{family}_PROFILER"), environment).into_iter().next()?;
    Some(holder).filter(|holder| {
        [Role::Sampler, Role::Tracer].iter().all(|role| parse_class(&holder.class) != Some(role.class()))
    })
}

/// The variables that give our library the main slot, and have it host the profiler that has the slot now.
/// `libraries` are the paths of our builds for 64 and 32 bits.
pub fn variables(
    is_framework: bool,
    environment: Environment,
    libraries: (&str, Option<&str>),
) -> Vec<(String, String)> {
    let main = format!("{}_PROFILER", family(is_framework));
    let mut variables = vec![
        (format!("{}_ENABLE_PROFILING", family(is_framework)), "1".to_owned()),
        (main.clone(), Role::Tracer.class_text()),
        (format!("{main}_PATH_64"), libraries.0.to_owned()),
    ];
    variables.extend(libraries.1.map(|path| (format!("{main}_PATH_32"), path.to_owned())));
    if let Some(holder) = holder(is_framework, environment) {
        let prefix = PREFIXES[usize::from(value(environment, &format!("OTHER_{main}")).is_none())];
        let moved = [""].iter().chain(&ALL_PATHS).map(|suffix| format!("{main}{suffix}"));
        variables
            .extend(moved.filter_map(|name| Some((format!("{prefix}{name}"), value(environment, &name)?))));
        // The runtime prefers ours, and some agents look here for their own folder.
        variables.extend(holder.path.map(|path| (format!("{main}_PATH"), path)));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLASS: &str = "{846F5F1C-F9AE-4B07-969E-05C26BC060D8}";

    fn reader(variables: Vec<(String, String)>) -> impl Fn(&str) -> Option<String> {
        move |name| variables.iter().rfind(|variable| variable.0 == name).map(|variable| variable.1.clone())
    }

    fn owned(variables: &[(&str, &str)]) -> Vec<(String, String)> {
        variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn hosted(before: &[(&str, &str)], times: usize) -> Vec<(String, Option<String>)> {
        let chain = |all: Vec<_>, _| [all.clone(), variables(false, &reader(all), ("ours", None))].concat();
        let all = (0..times).fold(owned(before), chain);
        others(false, &reader(all)).into_iter().map(|other| (other.class, other.path)).collect()
    }

    #[test]
    fn the_holder_is_hosted_by_its_path_for_our_width_however_often_we_chain() {
        let agent = [
            ("CORECLR_ENABLE_PROFILING", "1"),
            ("CORECLR_PROFILER", CLASS),
            ("CORECLR_PROFILER_PATH", "any"),
            ("CORECLR_PROFILER_PATH_32", "narrow"),
            ("CORECLR_PROFILER_PATH_64", "wide"),
        ];
        let expected = [(CLASS.to_owned(), Some("wide".to_owned()))];
        assert_eq!(hosted(&agent, 1), expected);
        assert_eq!(hosted(&agent, 2), expected);
        assert_eq!(
            hosted(&[&agent[..], &[("OTHER_CORECLR_PROFILER", "its own guest")]].concat(), 1),
            expected
        );
        assert_eq!(hosted(&agent[1..], 1), []);
    }

    #[test]
    fn each_of_a_list_takes_the_best_path_that_it_has() {
        let list = [
            ("OTHER_CORECLR_PROFILER", "a; b;c;"),
            ("OTHER_CORECLR_PROFILER_PATH", "a.so;b.so"),
            ("OTHER_CORECLR_PROFILER_PATH_64", ";b64.so"),
        ];
        let paths = Vec::from_iter(hosted(&list, 0).into_iter().map(|other| other.1));
        assert_eq!(paths, [Some("a.so".to_owned()), Some("b64.so".to_owned()), None]);
        assert_eq!(parse_class(&CLASS.to_lowercase()[1..37]), Some(0x846F5F1C_F9AE_4B07_969E_05C26BC060D8));
        assert_eq!(parse_class("{846F5F1C}"), None);
    }
}
