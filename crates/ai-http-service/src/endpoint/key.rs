use std::env::{self, VarError};

use tower_ai_core::SettingError;

use super::key_file::KeyFile;
use crate::Credentials;
use crate::credentials::{MALFORMED, tidy};

#[derive(Clone)]
pub(super) enum KeySetting {
    Given(String),
    FromEnv(String),
    File(KeyFile),
    Source(Credentials),
}

pub(super) enum OpenedKey {
    Fixed(String),
    Changing(Credentials),
}

impl KeySetting {
    pub(super) fn setting(&self) -> &'static str {
        match self {
            Self::Given(_) => "key",
            Self::FromEnv(_) => "api_key_env",
            Self::File(_) => "api_key_file",
            Self::Source(_) => "credentials",
        }
    }

    pub(super) fn file(&self) -> Option<KeyFile> {
        match self {
            Self::File(file) => Some(file.clone()),
            _ => None,
        }
    }

    pub(super) fn open(&self) -> Result<OpenedKey, SettingError> {
        let malformed = |problem| SettingError::new("key", problem);
        match self {
            Self::Given(key) => tidy(key).map(OpenedKey::Fixed).map_err(malformed),
            Self::FromEnv(variable) => from_env(variable).map(OpenedKey::Fixed),
            Self::File(file) => file.open().map(OpenedKey::Changing),
            Self::Source(credentials) => Ok(OpenedKey::Changing(credentials.clone())),
        }
    }
}

/// A key as the header called `name` carries it.
pub(super) fn header_value(name: &str, key: &str) -> String {
    match name.eq_ignore_ascii_case("authorization") {
        true => format!("Bearer {key}"),
        false => key.to_owned(),
    }
}

fn from_env(variable: &str) -> Result<String, SettingError> {
    // What does not look like a variable's name may be the key itself, so it is not quoted.
    let is_name = variable
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_mixed = variable.contains(char::is_lowercase) && variable.contains(char::is_uppercase);
    let key = match env::var(variable) {
        Ok(key) => tidy(&key),
        Err(VarError::NotUnicode(_)) => Err(MALFORMED),
        Err(VarError::NotPresent) if is_name && !(is_mixed && variable.len() > 30) => {
            Err("is not set")
        }
        Err(VarError::NotPresent) => {
            return Err(SettingError::new(
                "api_key_env",
                "must name an environment variable, not hold a key",
            ));
        }
    };
    key.map_err(|problem| {
        SettingError::new("api_key_env", format!("names {variable}, which {problem}"))
    })
}
