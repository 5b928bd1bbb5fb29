//! Groups a snapshot's functions into the methods that a reader thinks of.

use clrscope_snapshot::{Frame, Function, FunctionKind, Tables, is_framework};
use rustc_hash::FxHashMap;

/// Replaces what could move a terminal's cursor, break a line or reorder text.
pub fn printable(text: &str) -> String {
    let is_unsafe = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_unsafe, "\u{fffd}")
}

/// An index into [`Methods`].
pub type MethodId = u32;

/// A method across all its tiers, instantiations and processes.
#[derive(Debug)]
pub struct Method {
    /// With its parameters only if the snapshot holds another overload.
    pub name: String,
    /// What sort of code it is.
    pub kind: FunctionKind,
    /// The row of its module.
    pub module: Option<u32>,
    /// Whether it is managed code from outside the framework and its usual libraries.
    pub is_user_code: bool,
}

fn is_user_code(function: &Function) -> bool {
    // A method that was made at run time has no type, and is nobody's own.
    function.kind() == FunctionKind::Managed
        && function.name.contains('.')
        && !function.name.starts_with("InvokeStub_")
        && !is_framework(&function.name)
}

/// The methods of a snapshot.
pub struct Methods {
    methods: Vec<Method>,
    of_code: Vec<MethodId>,
    by_name: FxHashMap<String, MethodId>,
    /// The place of each in the order of their names.
    ranks: Vec<u32>,
}

impl Methods {
    pub(crate) fn new(tables: &Tables) -> Self {
        // For each name, its one parameter list, or `None` once it is seen to have several.
        let mut parameter_lists = FxHashMap::<&str, Option<&str>>::default();
        for Function { name, parameters, .. } in
            tables.functions.iter().filter(|function| !function.parameters.is_empty())
        {
            let known = parameter_lists.entry(name).or_insert(Some(parameters));
            *known = known.filter(|known| known == parameters);
        }
        let (mut methods, mut by_name) = (Vec::new(), FxHashMap::default());
        let method_of = |function: &Function| {
            let suffix = match (function.kind(), parameter_lists.get(function.name.as_str())) {
                (FunctionKind::Kernel, _) if !function.name.starts_with('[') => " [kernel]",
                (_, Some(None)) => &function.parameters,
                _ => "",
            };
            *by_name.entry(printable(&[&function.name, suffix].concat())).or_insert_with_key(|name| {
                methods.push(Method {
                    name: name.clone(),
                    kind: function.kind(),
                    module: function.module,
                    is_user_code: is_user_code(function),
                });
                methods.len() as MethodId - 1
            })
        };
        let of_function: Vec<_> = tables.functions.iter().map(method_of).collect();
        let name = "[framework and runtime]".to_owned();
        by_name.insert(name.clone(), methods.len() as MethodId);
        methods.push(Method { name, kind: FunctionKind::Stub, module: None, is_user_code: false });
        let (mut sorted, mut ranks) = (Vec::from_iter(0..methods.len()), vec![0; methods.len()]);
        sorted.sort_unstable_by_key(|&method| &methods[method].name);
        (0..).zip(sorted).for_each(|(rank, method)| ranks[method] = rank);
        let of_code = tables.codes.iter().map(|code| of_function[code.function as usize]).collect();
        Self { methods, of_code, by_name, ranks }
    }

    /// Stands for a whole stack that has none of the application's code.
    pub fn framework(&self) -> MethodId {
        self.methods.len() as MethodId - 1
    }

    pub(crate) fn rank(&self, method: MethodId) -> u32 {
        self.ranks[method as usize]
    }

    /// Whether any is the application's own.
    pub fn has_user_code(&self) -> bool {
        self.methods.iter().any(|method| method.is_user_code)
    }

    /// The method with this very name.
    pub fn find(&self, name: &str) -> Option<MethodId> {
        self.by_name.get(name).copied()
    }

    /// Every method, by id.
    pub fn all(&self) -> &[Method] {
        &self.methods
    }

    /// The method that a frame is in.
    pub fn of_frame(&self, frame: &Frame) -> MethodId {
        self.of_code[frame.code.index()]
    }
}

impl std::ops::Index<MethodId> for Methods {
    type Output = Method;

    fn index(&self, id: MethodId) -> &Method {
        &self.methods[id as usize]
    }
}
