//! A buffer that signal handlers append to with no lock, and that one thread empties.
//!
//! It has two halves. The reader swaps them, and then waits for the writers that are still in the old one.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::pages::Pages;

const HALF_WORDS: usize = (8 << 20) / 8;
const SECOND_HALF: usize = 1 << (usize::BITS - 1);

pub struct Arena {
    words: Pages<UnsafeCell<u64>>,
    /// Which half is being filled, and how many of its words are taken.
    reserved: AtomicUsize,
    /// How many words of each half are finished.
    written: [AtomicUsize; 2],
    refused: AtomicU64,
}

// SAFETY: a word has one writer, who reserved it, and is read only once that writer has finished.
unsafe impl Sync for Arena {}

impl Arena {
    pub fn new() -> std::io::Result<Self> {
        // SAFETY: zero is a `u64`.
        let words = unsafe { Pages::zeroed(2 * HALF_WORDS) }?;
        Ok(Self { words, reserved: 0.into(), written: Default::default(), refused: 0.into() })
    }

    fn at(&self, state: usize, word: usize) -> (*mut u64, &AtomicUsize) {
        let half = usize::from(state & SECOND_HALF != 0);
        (UnsafeCell::raw_get(self.words.as_ptr().wrapping_add(half * HALF_WORDS + word)), &self.written[half])
    }

    /// Has `fill` write an entry of `len` bytes, unless there is no room.
    pub fn append(&self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let words = 1 + len.div_ceil(8);
        let reserve = |state: usize| ((state & !SECOND_HALF) + words <= HALF_WORDS).then_some(state + words);
        let Ok(state) = self.reserved.fetch_update(Ordering::AcqRel, Ordering::Acquire, reserve) else {
            self.refused.fetch_add(1, Ordering::Relaxed);
            return;
        };
        let (entry, written) = self.at(state, state & !SECOND_HALF);
        // SAFETY: these words are in the buffer, and are ours alone until they are counted as written.
        unsafe {
            entry.write(len as u64);
            fill(std::slice::from_raw_parts_mut(entry.add(1).cast(), len));
        }
        written.fetch_add(words, Ordering::Release);
    }

    /// Passes on each entry, and returns how many had no room. Only one thread may call it.
    pub fn drain(&self, mut visit: impl FnMut(&[u8])) -> u64 {
        let other_half = !self.reserved.load(Ordering::Acquire) & SECOND_HALF;
        let state = self.reserved.swap(other_half, Ordering::AcqRel);
        let (used, mut word) = (state & !SECOND_HALF, 0);
        while self.at(state, 0).1.compare_exchange(used, 0, Ordering::Acquire, Ordering::Relaxed).is_err() {
            std::thread::sleep(std::time::Duration::from_micros(50));
        }
        while word < used {
            // SAFETY: every writer of this half has finished, and the next comes only after another swap.
            let entry = unsafe {
                let entry = self.at(state, word).0;
                std::slice::from_raw_parts(entry.add(1).cast(), entry.read() as usize)
            };
            word += 1 + entry.len().div_ceil(8);
            visit(entry);
        }
        self.refused.swap(0, Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_of_racing_writers_arrives_whole_or_is_counted() {
        const EACH: u64 = 20_000;
        let (arena, mut seen) = (Arena::new().unwrap(), 0);
        std::thread::scope(|scope| {
            for byte in 1..=4u8 {
                let arena = &arena;
                scope.spawn(move || {
                    (0..EACH).for_each(|_| arena.append(usize::from(byte) * 999, |entry| entry.fill(byte)))
                });
            }
            while seen < 4 * EACH {
                let refused = arena.drain(|entry| {
                    assert!(
                        entry.len() == usize::from(entry[0]) * 999
                            && entry.iter().all(|byte| *byte == entry[0])
                    );
                    seen += 1;
                });
                seen += refused;
            }
        });
        assert_eq!(seen, 4 * EACH);
    }
}
