//! Keeps one caller's failures from opening the circuit for all.
//!
//! A service may fail whatever one tenant sends, or say that the credit cannot cover it, and serve
//! everyone else. So a caller's failures count once, until another caller fails with no success
//! between. And a refusal that blames the key is an ordinary failure until another caller gets one.
//!
//! Say X fails 50 times while Y is answered. That is one failure. Then the service goes down, Y fails
//! too, and from there every failure counts. Calls that name no caller always do.

use std::mem::replace;
use std::num::NonZeroU16;

use crate::Settings;
use crate::call::{CallEnd, Ended, FailureKind};

#[derive(Debug, Default)]
pub(crate) struct FailedCallers {
    latest: Option<NonZeroU16>,
    /// How many calls had succeeded at the latest failure. The fields below start afresh with each.
    successes: u64,
    are_several: bool,
    /// The latest to be told that the service is unusable.
    told_unusable: Option<NonZeroU16>,
}

impl FailedCallers {
    /// What a call's end counts as, after so many `successes` in all.
    pub(crate) fn weigh(&mut self, call: &Ended, successes: u64, rules: &Settings) -> CallEnd {
        let (CallEnd::Failed(mut failure, past), Some(caller)) = (call.ending, call.caller) else {
            return call.ending;
        };
        let earlier = self.latest.replace(caller);
        let is_repeat = earlier == Some(caller);
        match replace(&mut self.successes, successes) == successes {
            true => self.are_several |= earlier.is_some() && !is_repeat,
            false => (self.are_several, self.told_unusable) = (false, None),
        }
        if failure == FailureKind::Unusable
            && self
                .told_unusable
                .replace(caller)
                .is_none_or(|it| it == caller)
        {
            failure = FailureKind::MaybeUnusable;
        }
        // A rule that the user set counts every failure.
        match is_repeat && !self.are_several && rules.has_no_rule() {
            true => CallEnd::Neutral,
            false => CallEnd::Failed(failure, past),
        }
    }
}
