use std::fmt;

/// A setting that cannot work, found when a layer or client is built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    setting: String,
    problem: String,
}

impl SettingError {
    /// `problem` continues a sentence that starts with the setting's name: "must be at least 1".
    pub fn new(setting: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            setting: setting.into(),
            problem: problem.into(),
        }
    }

    /// An error for `setting` unless `valid` holds.
    pub fn check(valid: bool, setting: &str, problem: &str) -> Result<(), Self> {
        if valid {
            Ok(())
        } else {
            Err(Self::new(setting, problem))
        }
    }

    /// Says what the setting belongs to: `model` within `primary` becomes `primary.model`.
    #[must_use]
    pub fn within(self, owner: &str) -> Self {
        Self::new(format!("{owner}.{}", self.setting), self.problem)
    }

    /// The setting's name.
    pub fn setting(&self) -> &str {
        &self.setting
    }
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.setting, self.problem)
    }
}

impl std::error::Error for SettingError {}
