//! Reading optional keys, and keys that name one of a few choices.

use std::time::Duration;

use humantime_serde::Serde;
use tower_ai_core::SettingError;

pub(super) trait Optionally: Sized {
    /// Calls `setter` if the file gave a value.
    fn set<T>(self, value: Option<T>, setter: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => setter(self, value),
            None => self,
        }
    }

    fn set_time(self, time: Time, setter: impl FnOnce(Self, Duration) -> Self) -> Self {
        self.set(time.map(|time| *time), setter)
    }
}

/// The choice that `given` names, in any letter case, or the first if it names none.
pub(super) fn choose<T: Copy>(
    setting: &str,
    given: Option<&str>,
    choices: &[(&str, T)],
) -> Result<T, SettingError> {
    let is_given = |name: &str| given.is_none_or(|given| given.trim().eq_ignore_ascii_case(name));
    choices
        .iter()
        .find(|(name, _)| is_given(name))
        .map(|&(_, choice)| choice)
        .ok_or_else(|| {
            let names: Vec<_> = choices
                .iter()
                .map(|(name, _)| format!("{name:?}"))
                .collect();
            SettingError::new(setting, format!("must be one of {}", names.join(", ")))
        })
}

/// Written as `"30s"`, `"1h 30m"` or `"250ms"`.
pub(super) type Time = Option<Serde<Duration>>;
