//! What is known about one address.

use std::rc::Rc;

use clrscope_snapshot::{FunctionKind, Module, SourceFile, Tier};

use crate::unwind::Rule;

/// A function, as a snapshot stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// As its source spells it.
    pub name: String,
    /// The parameter types in brackets, or empty if unknown.
    pub parameters: String,
    /// What sort of code it is.
    pub kind: FunctionKind,
    /// Its assembly or library.
    pub module: Option<Rc<Module>>,
    /// Its row in that assembly's MethodDef table, or 0.
    pub method_row: u32,
}

impl Name {
    /// A name with no module or parameters.
    pub fn new(name: impl Into<String>, kind: FunctionKind) -> Self {
        Self { name: name.into(), parameters: String::new(), kind, module: None, method_row: 0 }
    }

    /// Code that could not be identified.
    pub fn unknown(reason: &str) -> Self {
        Self::new(format!("[unknown: {reason}]"), FunctionKind::Unknown)
    }

    /// Generated code whose memory was given to other code before it could be read.
    pub fn freed() -> Self {
        Self::unknown("code that was freed")
    }

    /// The name for this function on a thread of the garbage collector, if it is an unnamed part of the runtime.
    pub fn on_gc_thread(&self) -> Option<Self> {
        let library = self.name.strip_suffix(": runtime]")?;
        Some(Self { name: format!("{library}: GC]"), kind: FunctionKind::UnnamedGc, ..self.clone() })
    }

    /// The method that an event describes.
    pub fn of_event(method: &diagnostics_ipc::events::Method) -> Self {
        crate::names::runtime_text::method(&method.type_name, &method.name, &method.signature)
    }

    pub(crate) fn stub() -> Self {
        Self::new("[runtime stub]", FunctionKind::Stub)
    }
}

/// A position in one function.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// The function.
    pub name: Rc<Name>,
    /// The offset in its IL.
    pub il_offset: Option<u32>,
    /// The file and line.
    pub source: Option<(Rc<SourceFile>, u32)>,
}

impl<T: Into<Rc<Name>>> From<T> for Symbol {
    fn from(name: T) -> Self {
        Self { name: name.into(), il_offset: None, source: None }
    }
}

/// The name and frame shape at an address.
#[derive(Debug)]
pub struct Place {
    /// The compiled function.
    pub symbol: Symbol,
    /// The functions inlined into it here, outermost first.
    pub inlined: Vec<Symbol>,
    /// Bytes from the start of the function, or of the library if the function has no symbol.
    pub offset: u32,
    /// How it was compiled.
    pub tier: Tier,
    /// How to find its caller.
    pub rule: Rule,
    /// Whether this is a catch, finally or filter block, which the runtime calls like a function.
    pub in_handler: bool,
    /// False if no call precedes what was given as a return address, so the walk has gone wrong.
    pub plausible: bool,
    /// Whether the answer may change with no event to say so, and must not be kept.
    pub transient: bool,
    /// Whether an event that is still on its way could change the answer.
    pub provisional: bool,
}

impl Place {
    pub(crate) fn new(symbol: impl Into<Symbol>, offset: u64, rule: Rule) -> Self {
        Self {
            symbol: symbol.into(),
            inlined: Vec::new(),
            offset: offset as u32,
            tier: Tier::Unknown,
            rule,
            in_handler: false,
            plausible: true,
            transient: false,
            provisional: false,
        }
    }
}

/// An address in code, and how a stack walk came by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CodeAddress {
    /// The address in the process.
    pub value: u64,
    /// True for a return address, false for where the thread was interrupted.
    pub is_return: bool,
}

impl CodeAddress {
    /// An address inside the instruction that is running: a call may be the last of its function.
    pub fn instruction(self) -> u64 {
        self.value.wrapping_sub(self.is_return.into())
    }

    /// The same place, counted from `base`.
    pub(crate) fn relative_to(self, base: u64) -> Self {
        Self { value: self.value.wrapping_sub(base), ..self }
    }
}
