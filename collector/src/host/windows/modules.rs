//! The code in a process's memory.
#![allow(unsafe_code, reason = "std cannot look into another process")]

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::Arc;

use clr_symbols::{MappedFile, Mapping};
use windows_sys::Win32::System::Memory::{MEM_COMMIT, MEM_IMAGE, MEMORY_BASIC_INFORMATION, VirtualQueryEx};
use windows_sys::Win32::System::ProcessStatus::{
    EnumProcessModulesEx, GetModuleFileNameExW, GetModuleInformation, LIST_MODULES_ALL, MODULEINFO,
};

use crate::host::MapEntry;

const MAX_MODULES: usize = 8192;
const MAX_PATH_UNITS: usize = 4096;
/// Every protection that allows execution has one of these bits.
const EXECUTABLE: u32 = 0xf0;

/// The address of each library that the loader knows.
pub fn bases(process: &OwnedHandle) -> Option<Vec<u64>> {
    let (mut modules, mut bytes) = (vec![std::ptr::null_mut(); MAX_MODULES], 0);
    // SAFETY: the buffer has the size that is passed.
    let is_listed = unsafe {
        EnumProcessModulesEx(
            process.as_raw_handle(),
            modules.as_mut_ptr(),
            size_of_val(&modules[..]) as u32,
            &mut bytes,
            LIST_MODULES_ALL,
        )
    } != 0;
    is_listed
        .then(|| modules.iter().take(bytes as usize / size_of::<usize>()).map(|&base| base as u64).collect())
}

pub fn module_at(process: &OwnedHandle, base: u64) -> Option<MapEntry> {
    let (process, mut path, mut module) =
        (process.as_raw_handle(), vec![0; MAX_PATH_UNITS], MODULEINFO::default());
    // SAFETY: each buffer has the size that is passed.
    let len = unsafe {
        (GetModuleInformation(process, base as _, &mut module, size_of_val(&module) as u32) != 0)
            .then_some(())?;
        GetModuleFileNameExW(process, base as _, path.as_mut_ptr(), path.len() as u32)
    };
    let file =
        MappedFile { path: OsString::from_wide(path.get(..len as usize)?).into(), inode: 0, is_image: true };
    let mapping = Mapping { file: Some(Arc::new(file)), file_base: base };
    Some(MapEntry { range: base..base + u64::from(module.SizeOfImage), is_executable: true, mapping })
}

/// A library, or a stretch of generated code.
pub fn code_at(process: &OwnedHandle, address: u64) -> Option<MapEntry> {
    let mut region = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the buffer has the size that is passed.
    (unsafe { VirtualQueryEx(process.as_raw_handle(), address as _, &mut region, size_of_val(&region)) }
        != 0)
        .then_some(())?;
    let (start, mapping) = (region.BaseAddress as u64, Mapping { file: None, file_base: 0 });
    let generated = MapEntry { range: start..start + region.RegionSize as u64, is_executable: true, mapping };
    let library =
        (region.Type == MEM_IMAGE).then(|| module_at(process, region.AllocationBase as u64)).flatten();
    library.or((region.State == MEM_COMMIT && region.Protect & EXECUTABLE != 0).then_some(generated))
}
