//! Names of kernel functions, through blazesym.

use std::rc::Rc;

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};
use clrscope_snapshot::{FunctionKind, Module};

use crate::place::{CodeAddress, Name, Place};
use crate::unwind::Rule;

/// The running kernel's symbols. They are read at the first lookup.
pub struct KernelSymbols {
    symbolizer: Symbolizer,
    source: Source<'static>,
    module: Rc<Module>,
}

impl Default for KernelSymbols {
    fn default() -> Self {
        let kernel = Kernel {
            vmlinux: MaybeDefault::None,
            kaslr_offset: Some(0),
            debug_syms: false,
            ..Kernel::default()
        };
        Self {
            symbolizer: Symbolizer::builder().enable_auto_reload(false).enable_code_info(false).build(),
            source: Source::Kernel(kernel),
            module: Rc::new(Module { name: "kernel".to_owned(), build_id: Vec::new() }),
        }
    }
}

impl KernelSymbols {
    /// The function at an address. The address itself is left out, since it would reveal the kernel's layout.
    pub fn locate(&self, address: CodeAddress) -> Place {
        let symbolized =
            self.symbolizer.symbolize_single(&self.source, Input::AbsAddr(address.instruction()));
        let (name, offset) = match symbolized.ok().and_then(|symbolized| symbolized.into_sym()) {
            Some(symbol) => (symbol.name.into_owned(), address.value - symbol.addr),
            None => ("[kernel]".to_owned(), 0),
        };
        let name = Name { module: Some(self.module.clone()), ..Name::new(name, FunctionKind::Kernel) };
        Place::new(name, offset, Rule::Unknown)
    }
}
