//! Asks the kernel for the name of one of its own addresses.

use aya::maps::Array;
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, EbpfLoader};

use crate::Error;

const PROGRAM: &str = "name_kernel_address";

/// Names kernel addresses without reading `/proc/kallsyms`.
pub struct KernelNames(Ebpf);

impl KernelNames {
    pub(crate) fn load(loader: &mut EbpfLoader) -> Result<Self, Error> {
        let mut object =
            loader.load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/kernel_names.o")))?;
        let program: &mut RawTracePoint =
            object.program_mut(PROGRAM).expect("the object defines it").try_into()?;
        program.load()?;
        Ok(Self(object))
    }

    /// The function at an address, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(String, u64)> {
        let mut args = [0; 12];
        args[0] = address;
        let program: &RawTracePoint = self.0.program(PROGRAM)?.try_into().ok()?;
        program
            .test_run(RawTracePointRunOptions { args, cpu: None })
            .ok()
            .filter(|run| run.return_value == 0)?;
        let text = Array::<_, [u8; 256]>::try_from(self.0.map("kernel_name")?).ok()?.get(&0, 0).ok()?;
        // Such as `vfs_read+0x1a/0x2f0 [module]`, or the bare address if nothing is there.
        let (name, rest) =
            std::ffi::CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.split_once("+0x")?;
        Some((name.to_owned(), u64::from_str_radix(rest.split_once('/')?.0, 16).ok()?))
    }
}
