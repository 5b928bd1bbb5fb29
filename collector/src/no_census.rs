//! Windows records no host, so there can be no census.

use crate::processes::{Processes, Shared};
use crate::raw::Record;

pub struct Census {
    never: std::convert::Infallible,
    pub replayed: Vec<(Shared, Record)>,
}

impl Census {
    pub fn label(&self) -> String {
        match self.never {}
    }

    pub fn survey<W>(&mut self, _: &mut Processes, _: &mut W) {
        match self.never {}
    }

    pub fn take<W>(&mut self, _: &Record, _: &mut Processes, _: &mut W) -> bool {
        match self.never {}
    }

    pub fn sweep<W>(&mut self, _: u64, _: &mut Processes, _: &mut W) {
        match self.never {}
    }
}
