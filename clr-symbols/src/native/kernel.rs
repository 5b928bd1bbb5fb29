//! Names of kernel functions.

use std::rc::Rc;

use clrscope_snapshot::{FunctionKind, Module};

use crate::place::{CodeAddress, Name, Place};
use crate::unwind::Rule;

type Find = dyn Fn(u64) -> Option<(String, u64)>;

/// The running kernel's symbols.
pub struct KernelSymbols {
    find: Box<Find>,
    module: Rc<Module>,
}

impl KernelSymbols {
    /// `find` gives the function at an address, and the offset in it.
    pub fn new(find: impl Fn(u64) -> Option<(String, u64)> + 'static) -> Self {
        Self {
            find: Box::new(find),
            module: Rc::new(Module { name: "kernel".to_owned(), build_id: Vec::new() }),
        }
    }

    /// Reads `/proc/kallsyms` through blazesym. It does so now, so that no sample has to wait for it.
    #[cfg(unix)]
    pub fn from_kallsyms() -> Self {
        use blazesym::MaybeDefault;
        use blazesym::symbolize::source::{Kernel, Source};
        use blazesym::symbolize::{Input, Symbolizer};
        let source = Source::Kernel(Kernel {
            vmlinux: MaybeDefault::None,
            kaslr_offset: Some(0),
            debug_syms: false,
            ..Kernel::default()
        });
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).enable_code_info(false).build();
        let find = move |address| {
            let symbol = symbolizer.symbolize_single(&source, Input::AbsAddr(address)).ok()?.into_sym()?;
            Some((symbol.name.into_owned(), symbol.offset as u64))
        };
        find(0);
        Self::new(find)
    }

    /// The function at an address. The address itself is left out, since it would reveal the kernel's layout.
    pub fn locate(&self, address: CodeAddress) -> Place {
        let (name, offset) = (self.find)(address.instruction()).unwrap_or_else(|| ("[kernel]".to_owned(), 0));
        Place::new(
            Name { module: Some(self.module.clone()), ..Name::new(name, FunctionKind::Kernel) },
            offset,
            Rule::Unknown,
        )
    }
}
