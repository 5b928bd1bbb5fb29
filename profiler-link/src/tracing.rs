//! What tracing adds. The library reports each module, and the recorder answers with a [`Plan`].
//! Then, about once a second, it sends the call paths that changed, and [`Costs`] to end them.

use std::io::{self, Read};

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most call paths that a process keeps. Each takes 32 bytes of its memory.
pub const MAX_PATHS: u32 = 2_000_000;
/// Past that, a call is counted under [`OVERFLOW`], for which there are this many more.
pub const SPARE_PATHS: u32 = 500_000;
/// The probe of a thread's first path, whose parent is the thread's id.
pub const ROOT: u32 = 1;
/// Stands for the callers of a call that had no room for its own path.
pub const OVERFLOW: u32 = 2;
/// Stands for the JIT.
pub const JIT: u32 = 3;
/// A recorder numbers methods and statements from here.
pub const FIRST_PROBE: u32 = 4;
/// Why a method is not counted in full in one stretch of collection.
pub const ON_STACK: &str = "it was already running when collection began, so that call is not counted";
const MAX_PLAN_WORDS: u64 = 1 << 25;

plain! {
    /// A module that the runtime has.
    pub struct Loaded {
        /// The runtime's id for it.
        pub id: u64,
        /// The address of its image.
        pub base: u64,
        /// Nonzero if it was emitted or can be unloaded, so that the runtime cannot compile it again.
        pub is_fixed: u64,
    }

    /// A method or a statement, as reached by one path on one thread.
    pub struct Path {
        /// The index of the path that leads to it, which is lower than its own.
        pub parent: u32,
        /// 0 if this index is not in use.
        pub probe: u32,
        /// So far.
        pub calls: u64,
        /// In itself so far, with the probes' own time.
        pub ticks: u64,
    }

    /// What turns ticks into time.
    pub struct Costs {
        /// The length of one.
        pub ns_per_tick: f64,
        /// The ticks that the probes of a call add to the callee.
        pub inner: f64,
        /// Those that they add to the caller.
        pub outer: f64,
        /// Those that a statement's probe adds to it.
        pub step: f64,
    }
}

/// A method to put probes in.
#[derive(Clone, Debug, PartialEq)]
pub struct Planned {
    /// Its metadata token.
    pub token: u32,
    /// Its number. Those of its statements follow.
    pub probe: u32,
    /// Their offsets in its IL.
    pub statements: Vec<u32>,
}

/// What to trace in one module.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Its [`Loaded::id`].
    pub module: u64,
    /// Often none.
    pub methods: Vec<Planned>,
}

impl Plan {
    /// As an order, with its first byte.
    pub fn to_bytes(&self) -> Vec<u8> {
        let words = self.methods.iter().flat_map(|method| {
            [method.token, method.probe, method.statements.len() as u32]
                .into_iter()
                .chain(method.statements.iter().copied())
        });
        let words = Vec::from_iter(words);
        [&[crate::PLAN][..], [self.module, words.len() as u64].as_bytes(), words.as_bytes()].concat()
    }

    /// Reads what follows that byte.
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let [module, len] = <[u64; 2]>::read_from_io(&mut *input)?;
        let mut words = vec![
            0u32;
            Some(len).filter(|&len| len <= MAX_PLAN_WORDS).ok_or(io::ErrorKind::InvalidData)?
                as usize
        ];
        input.read_exact(words.as_mut_bytes())?;
        let (mut rest, mut methods) = (&words[..], Vec::new());
        while let Some(&[token, probe, count]) = rest.split_off(..3) {
            let statements = rest.split_off(..count as usize).ok_or(io::ErrorKind::InvalidData)?.to_vec();
            methods.push(Planned { token, probe, statements });
        }
        Ok(Self { module, methods })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_plan_comes_back_and_a_cut_one_is_an_error(module: u64, methods: Vec<(u32, u32, Vec<u32>)>, cut: prop::sample::Index) {
            let methods = methods.into_iter().map(|(token, probe, statements)| Planned { token, probe, statements }).collect();
            let plan = Plan { module, methods };
            let bytes = &plan.to_bytes()[1..];
            prop_assert!(Plan::read(&mut &bytes[..cut.index(bytes.len())]).is_err());
            prop_assert_eq!(Plan::read(&mut &bytes[..]).unwrap(), plan);
        }
    }
}
