//! Where a client's budgets are kept when there is no Redis.

use std::path::PathBuf;
use std::sync::OnceLock;

use tower_ai_budget::SpendFile;
use tower_ai_core::SettingError;

#[derive(Clone, Default)]
pub(crate) enum SpendHome {
    #[default]
    Unset,
    Memory,
    File(PathBuf),
    /// Nobody chose it, so a file that is open already is as good.
    BesideConfig(PathBuf),
}

const NEEDS_HOME: &str = "of over an hour must outlive the process: set `spend_file` or use Redis, \
    or set `spend_in_memory` to let a restart forget it";

impl SpendHome {
    /// Opens the file into `open`, which holds it from then on, if a long budget is to be kept.
    pub(crate) fn prepare(
        &self,
        open: &OnceLock<SpendFile>,
        has_long_budget: bool,
    ) -> Result<(), SettingError> {
        match (self, open.get()) {
            (Self::File(path), Some(file)) if file.path() == path => Ok(()),
            (Self::File(_) | Self::Memory, Some(_)) => Err(SettingError::new(
                "spend_file",
                "cannot change without a restart",
            )),
            (Self::File(path) | Self::BesideConfig(path), None) if has_long_budget => {
                SpendFile::open(path).map(|file| drop(open.set(file)))
            }
            (Self::Unset, None) if has_long_budget => Err(SettingError::new("budget", NEEDS_HOME)),
            _ => Ok(()),
        }
    }
}
