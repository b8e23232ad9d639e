//! A key in a file that something else replaces, as a secret mounted in a container is.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::SettingError;
use tower_ai_core::kit::lock;

use crate::credentials::tidy;
use crate::{Credential, Credentials};

/// A credential this short-lived is renewed at half its lifetime, so the file is read every 5 s.
const LIFETIME: Duration = Duration::from_secs(10);

/// How often the file is read for callers whom an open circuit turns away.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Several times the longest tokens, and little enough to read without leaving the async thread.
const MAX_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct KeyFile {
    reader: Arc<KeyFileReader>,
    credentials: Credentials,
}

struct KeyFileReader {
    path: PathBuf,
    /// A file is often missing or empty for a moment while it is replaced.
    last_good: Mutex<String>,
    looked: Mutex<Option<Instant>>,
}

impl KeyFile {
    pub(super) fn new(path: PathBuf) -> Self {
        let (last_good, looked) = Default::default();
        let reader = Arc::new(KeyFileReader {
            path,
            last_good,
            looked,
        });
        let source = Arc::clone(&reader);
        let credentials = Credentials::new(move |_| {
            if let Err(error) = source.read() {
                tracing::warn!(%error, "keeping the last key");
            }
            let key = Credential::key(&*lock(&source.last_good));
            std::future::ready(Ok(key.valid_for(LIFETIME)))
        });
        Self {
            reader,
            credentials,
        }
    }

    /// The credentials, if the file holds a key now.
    pub(super) fn open(&self) -> Result<Credentials, SettingError> {
        self.reader.read().map(|()| self.credentials.clone())
    }

    pub(super) fn version(&self) -> u64 {
        let mut looked = lock(&self.reader.looked);
        if looked.is_none_or(|at| at.elapsed() >= LOOK_AGAIN) {
            *looked = Some(Instant::now());
            // A file that cannot be read has no new key.
            let _ = self.reader.read();
        }
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&*lock(&self.reader.last_good))
    }
}

impl KeyFileReader {
    /// No error quotes the path, which may be the key itself, put in the wrong place.
    fn read(&self) -> Result<(), SettingError> {
        let refuse = |problem: &str| {
            SettingError::new("api_key_file", format!("names a file that {problem}"))
        };
        let mut bytes = Vec::new();
        File::open(&self.path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(&format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(refuse("is over 64 KiB"));
        }
        let text = str::from_utf8(&bytes).map_err(|_| refuse("is not UTF-8 text"))?;
        let key = tidy(text).map_err(refuse)?;
        if is_assignment(&key) {
            return Err(refuse(
                "has the form `NAME=key`, and should hold the key alone",
            ));
        }
        *lock(&self.last_good) = key;
        Ok(())
    }
}

/// Whether `text` begins as a line of a `.env` file does. A key in base64 has `=` only at its end.
fn is_assignment(text: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let parts = text.trim_end_matches('=').split_once('=');
    parts.is_some_and(|(name, _)| is_name(name))
}
