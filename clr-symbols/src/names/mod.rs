//! Spells a method as its C# source does, whichever source its name came from.

pub(crate) mod runtime_text;

/// A type or method with its own generic parameters.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub name: String,
    pub generics: Vec<String>,
}

impl Part {
    /// Takes a type's metadata name, such as ``Cache`1``, and as many parameters as that says.
    pub fn of_type(metadata_name: &str, generics: impl FnOnce(usize) -> Vec<String>) -> Self {
        match metadata_name.rsplit_once('`').and_then(|(name, arity)| Some((name, arity.parse::<u8>().ok()?)))
        {
            Some((name, arity)) => Self { name: name.to_owned(), generics: generics(arity.into()) },
            None => Self { name: metadata_name.to_owned(), generics: Vec::new() },
        }
    }
}

pub fn with_generics(name: &str, generics: &[String]) -> String {
    if generics.is_empty() { name.to_owned() } else { format!("{name}<{}>", generics.join(", ")) }
}

/// A method as the compiler named it.
#[derive(Debug, Default)]
pub struct MethodPath {
    pub namespace: String,
    /// From the outermost type inwards.
    pub types: Vec<Part>,
    pub method: Part,
}

/// Splits the compiler's `<source>suffix`, in which the source may itself be such a name.
fn generated(name: &str) -> Option<(&str, &str)> {
    let rest = name.strip_prefix('<')?;
    let mut depth = 1;
    let close = rest.find(|character| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        depth == 0
    })?;
    Some((&rest[..close], &rest[close + 1..]))
}

/// The method that the compiler turned into the state machine type of this name.
pub fn state_machine_source(type_name: &str) -> Option<String> {
    let (source, suffix) = generated(type_name)?;
    // A type name cannot hold the dots of an explicit interface implementation.
    (suffix == "d" || suffix.starts_with("d__") || suffix.starts_with("c__Iterator"))
        .then(|| source.replace('-', "."))
}

/// `Some.Namespace.IStore<T>.Flush` becomes `IStore<T>.Flush`.
fn without_interface_namespace(name: &str) -> &str {
    let Some((interface, _)) = name.rsplit_once('.').filter(|_| !name.starts_with('.')) else { return name };
    let plain = interface.split('<').next().unwrap_or(interface);
    &name[plain.rfind('.').map_or(0, |dot| dot + 1)..]
}

fn source_method(name: &str, generics: &[String], depth: u32) -> String {
    match generated(name).filter(|(source, _)| !source.is_empty() && depth < 8) {
        Some((source, suffix)) if suffix.starts_with("b__") || suffix.starts_with("m__") => {
            format!("{} [lambda]", source_method(source, generics, depth + 1))
        }
        Some((source, suffix)) if suffix.starts_with("g__") => {
            let local = suffix[3..].split('|').next().unwrap_or_default();
            format!("{}.{local}", source_method(source, generics, depth + 1))
        }
        Some((source, "" | "$")) => source.to_owned(),
        _ => with_generics(without_interface_namespace(name), generics),
    }
}

fn source_type(part: &Part) -> String {
    let name = match generated(&part.name) {
        Some(("", suffix)) if suffix.starts_with('c') => "[closure]",
        // A file-local type: `<File>F`, a hash, `__` and its name.
        Some((file, suffix)) if !file.is_empty() && suffix.starts_with('F') => {
            suffix.split_once("__").map_or(suffix, |(_, name)| name)
        }
        _ => &part.name,
    };
    with_generics(name, &part.generics)
}

impl MethodPath {
    /// Whether the source gave this method no parameter list of its own to tell it from an overload.
    pub fn is_generated(&self) -> bool {
        generated(&self.method.name).is_some() || self.state_machine_source().is_some()
    }

    pub fn state_machine_source(&self) -> Option<String> {
        state_machine_source(&self.types.last()?.name)
    }

    pub fn into_csharp(mut self) -> String {
        let mut member = None;
        if let Some(source) = self.state_machine_source() {
            let generics = self.types.pop().unwrap_or_default().generics;
            let own = std::mem::replace(&mut self.method, Part { name: source, generics });
            // A `finally` of an iterator is the source method's code too.
            member = Some(own.name).filter(|name| name != "MoveNext" && !name.starts_with("<>m__Finally"));
        }
        if generated(&self.method.name).is_some()
            && let Some(closure) = self.types.pop_if(|part| part.name.starts_with("<>c"))
        {
            self.method.generics.splice(0..0, closure.generics);
        }
        let mut parts = Vec::from_iter(Some(self.namespace).filter(|namespace| !namespace.is_empty()));
        parts.extend(self.types.iter().map(source_type));
        parts.push(source_method(&self.method.name, &self.method.generics, 0));
        parts.extend(member.map(|member| without_interface_namespace(&member).to_owned()));
        parts.join(".")
    }
}
