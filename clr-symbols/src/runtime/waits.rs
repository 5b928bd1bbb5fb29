//! Finds the functions in which the runtime sleeps and waits.
//!
//! Its library is stripped, and before .NET 10 the managed methods that lead there often leave no
//! frame. The tables by which it binds those methods pair each function with a name.

use rustc_hash::FxHashMap;

use crate::native::elf::Elf;

/// A name in a table, where the function's pointer is from the name's, and the method that it is.
const BINDINGS: [(&str, i64, &str); 6] = [
    ("SleepInternal", -8, "System.Threading.Thread.SleepInternal"),
    ("ObjWait", -8, "System.Threading.Monitor.ObjWait"),
    ("Join", -8, "System.Threading.Thread.Join"),
    ("ThreadNative_Sleep", 8, "System.Threading.Thread.SleepInternal"),
    ("Monitor_Wait", 8, "System.Threading.Monitor.ObjWait"),
    ("ThreadNative_Join", 8, "System.Threading.Thread.JoinInternal"),
];

/// The method at each of these functions' addresses.
pub fn find(elf: &Elf) -> Option<FxHashMap<u64, &'static str>> {
    let ((strings, strings_address), (relocations, _)) = (elf.section(".rodata")?, elf.section(".rela.dyn")?);
    let word = |entry: &[u8; 24], index: usize| u64::from_le_bytes(entry.as_chunks().0[index]);
    let pointers = || relocations.as_chunks().0.iter().map(|entry| (word(entry, 0), word(entry, 2)));
    let binding = |(slot, target): (u64, u64)| {
        let text = strings.get(target.wrapping_sub(strings_address) as usize..)?;
        let is_named =
            |name: &str| text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]));
        let &(_, distance, method) = BINDINGS.iter().find(|binding| is_named(binding.0))?;
        Some((slot.wrapping_add_signed(distance), method))
    };
    let slots: FxHashMap<_, _> = pointers().filter_map(binding).collect();
    Some(pointers().filter_map(|(slot, function)| Some((function, *slots.get(&slot)?))).collect())
}
