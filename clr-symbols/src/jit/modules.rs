//! Finds the metadata of the modules that generated code belongs to.

use std::path::Path;
use std::rc::Rc;

use diagnostics_ipc::events;
use rustc_hash::FxHashMap;

use super::Context;
use crate::assembly::Assembly;

/// Modules, by the address of the runtime's `Module`.
#[derive(Default)]
pub struct Modules {
    announced: FxHashMap<u64, events::Module>,
    opened: FxHashMap<u64, Option<Rc<Assembly>>>,
}

impl Modules {
    pub fn load(&mut self, module: events::Module) {
        self.opened.remove(&module.id);
        self.announced.insert(module.id, module);
    }

    pub fn unload(&mut self, id: u64) {
        self.opened.remove(&id);
        self.announced.remove(&id);
    }

    /// The assembly that has a method in this row.
    pub fn assembly(&mut self, id: u64, row: u32, context: &Context) -> Option<Rc<Assembly>> {
        // A module made by `Reflection.Emit` keeps growing.
        if let Some(Some(known)) = self.opened.get(&id)
            && !known.has_row(row)
        {
            self.opened.remove(&id);
        }
        let by_event = || by_path(self.announced.get(&id)?, context);
        self.opened.entry(id).or_insert_with(|| by_event().or_else(|| by_memory(id, context))).clone()
    }
}

/// The file may have been replaced since it was loaded, which its PDB's GUID gives away.
fn by_path(module: &events::Module, context: &Context) -> Option<Rc<Assembly>> {
    let path = Path::new(&module.path);
    let on_disk = || context.images.assembly(&context.target.open(path)?, 0, path);
    let bundled = || context.files.bundled_assembly_named(path.file_name()?.to_str()?, context.images);
    bundled()
        .or_else(on_disk)
        .filter(|assembly| module.pdb_guid.is_none_or(|guid| assembly.has_pdb_guid(&guid)))
}

fn by_memory(id: u64, context: &Context) -> Option<Rc<Assembly>> {
    let runtime = context.runtime?;
    let Some(image) = runtime.module_image(id) else {
        return Assembly::from_metadata(runtime.dynamic_metadata(id)?.into()).map(Rc::new);
    };
    let in_memory = Assembly::from_memory(context.memory.skip(image))?;
    // The file is better where there is one: it outlives the process, and has a folder for the PDB.
    let from_file = || {
        let (_, mapping) = context.target.mapping_at(image)?;
        let file = mapping.file?;
        context.images.assembly(
            &context.target.open_mapped(&file)?,
            image.wrapping_sub(mapping.file_base),
            &file.path,
        )
    };
    Some(
        from_file()
            .filter(|assembly| assembly.is_same_build(&in_memory))
            .unwrap_or_else(|| Rc::new(in_memory)),
    )
}
