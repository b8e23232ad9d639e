use crate::Outcome;

/// What layers have marked on a failure. It outlasts each classifier's verdict.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp {
    /// The request whose layers last returned it, or zero.
    pub(crate) request: u64,
    pub(crate) is_relayed: bool,
    pub(crate) is_cut: bool,
}

/// Reports that list the same attempts are equal, whichever requests they belong to.
impl PartialEq for Stamp {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Stamp {
    pub(crate) const fn apply(self, outcome: Outcome) -> Outcome {
        let outcome = if self.is_cut { outcome.cut() } else { outcome };
        match self.is_relayed {
            true => outcome.relayed(),
            false => outcome,
        }
    }
}
