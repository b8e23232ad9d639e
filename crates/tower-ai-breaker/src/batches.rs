//! Whether nearly all calls fail, in whatever order they end.
//!
//! Any success ends a run. At 200 calls a second, with 95% timing out after a second, ten successes
//! come between each call and its failure, so no run ever forms.
//!
//! So calls are also read in batches of 100, by their numbers, and the circuit opens when nine in ten
//! of a batch have failed. A call that has not failed yet counts as good, so successes need not be
//! told of. Neutral calls are left out, and at least half of the batch must remain. At 70% errors a
//! batch opens the circuit about once in a million, and at 95% nearly always.

use std::collections::BTreeMap;

use crate::call::{CallEnd, Ended};

const BATCH: u32 = 100;

/// A call that outlasts this many later batches is no longer counted.
const MOST_BATCHES: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Batches(BTreeMap<u64, Batch>);

#[derive(Debug, Default)]
struct Batch {
    failed: u32,
    neutral: u32,
}

impl Batches {
    /// Counts a call, and says whether nine in ten of its batch have now failed.
    pub(crate) fn add(&mut self, call: &Ended) -> bool {
        let has_failed = match call.ending {
            CallEnd::Succeeded | CallEnd::Refused => return false,
            CallEnd::Failed(..) => true,
            CallEnd::Dropped | CallEnd::Neutral => false,
        };
        if self.0.len() > MOST_BATCHES {
            self.0.pop_first();
        }
        let batch = self.0.entry(call.number / u64::from(BATCH)).or_default();
        batch.failed += u32::from(has_failed);
        batch.neutral += u32::from(!has_failed);
        let counted = BATCH - batch.neutral;
        counted >= BATCH / 2 && batch.failed * 10 >= counted * 9
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
