//! A key in a file that something else replaces, as a secret mounted in a container is.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower_ai_core::SettingError;
use tower_ai_core::kit::lock;

use crate::credentials::tidy;
use crate::{Credential, Credentials};

/// A credential this short-lived is renewed at half its lifetime, so the file is read every 5 s.
const LIFETIME: Duration = Duration::from_secs(10);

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
}

impl KeyFile {
    pub(super) fn new(path: PathBuf) -> Self {
        let last_good = Mutex::default();
        let reader = Arc::new(KeyFileReader { path, last_good });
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
        *lock(&self.last_good) = tidy(text).map_err(refuse)?;
        Ok(())
    }
}
