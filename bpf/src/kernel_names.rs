//! Asks the kernel for the name of one of its own addresses.

use aya::maps::{Array, MapData};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};

/// Names kernel addresses without reading `/proc/kallsyms`.
pub struct KernelNames {
    pub(crate) program: RawTracePoint,
    pub(crate) result: Array<MapData, [u8; 256]>,
}

impl KernelNames {
    /// The function at an address, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(String, u64)> {
        let mut args = [0; 12];
        args[0] = address;
        self.program
            .test_run(RawTracePointRunOptions { args, cpu: None })
            .ok()
            .filter(|run| run.return_value == 0)?;
        let text = self.result.get(&0, 0).ok()?;
        // Such as `vfs_read+0x1a/0x2f0 [module]`, or the bare address if nothing is there.
        let (name, rest) =
            std::ffi::CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.split_once("+0x")?;
        Some((name.to_owned(), u64::from_str_radix(rest.split_once('/')?.0, 16).ok()?))
    }
}
