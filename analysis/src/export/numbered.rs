//! A table for formats whose rows count from 1.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Numbered<T> {
    pub rows: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Hash + Eq> Numbered<T> {
    pub fn number(&mut self, row: T) -> u32 {
        *self.numbers.entry(row).or_insert_with_key(|row| {
            self.rows.push(row.clone());
            self.rows.len() as u32
        })
    }
}
