//! A home for budgets that outlives one process.

mod costs;
mod disk;
mod kept;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use tokio::sync::oneshot;
use tower_ai_core::kit::lock;
use tower_ai_core::{Error, SettingError, Verdict};

use costs::{Costs, Millis};
use disk::Disk;

/// About the most that a process loses if it is killed.
const WRITE_EVERY: Duration = Duration::from_millis(500);

/// Asks for a write now, and is told how it went.
type FlushRequest = oneshot::Sender<Result<(), String>>;

/// A file that keeps what budgets have spent, for one process at a time. Clones share it.
///
/// A thread of its own writes twice a second, and when the last clone and its budgets are dropped.
/// While the disk is full, budgets hold in memory and their costs wait. Beside the file is its lock,
/// whose name ends in `.lock`.
///
/// ```
/// # fn main() -> Result<(), tower_ai_budget::BoxError> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("spend");
/// use tower_ai_budget::{Budget, Period, SpendFile};
///
/// let budget = Budget::new("sms", 200.0, Period::Month)?;
/// SpendFile::open(path)?.keep(&budget);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SpendFile(Arc<OpenFile>);

tower_ai_core::opaque_debug!(SpendFile);

struct OpenFile {
    path: PathBuf,
    /// What it held for the budgets that have not been made yet.
    loaded: Mutex<Costs>,
    unwritten: Arc<Mutex<Costs>>,
    flushes: mpsc::Sender<FlushRequest>,
    /// After `flushes`, since dropping that is what ends the thread.
    _writer: Joined,
}

struct Joined(Option<thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(thread::JoinHandle::join);
    }
}

impl SpendFile {
    /// Opens the file, or makes it and its folder. It fails if another process has it open.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, SettingError> {
        let path = path.into();
        Self::start(&path).map_err(|error| {
            let problem = format!("cannot be {}: {error}", path.display());
            SettingError::new("spend_file", problem)
        })
    }

    fn start(path: &Path) -> io::Result<Self> {
        let (disk, loaded) = Disk::open(path)?;
        let (unwritten, (flushes, requests)) = (Arc::default(), mpsc::channel());
        let costs = Arc::clone(&unwritten);
        let writer = thread::Builder::new().name("tower-ai-spend".into());
        let writer = writer.spawn(move || write(disk, &costs, &requests))?;
        Ok(Self(Arc::new(OpenFile {
            path: path.to_owned(),
            loaded: Mutex::new(loaded),
            unwritten,
            flushes,
            _writer: Joined(Some(writer)),
        })))
    }

    /// The path that it was opened with.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    async fn flush(self) -> Result<(), Error> {
        let (request, answer) = oneshot::channel();
        let _ = self.0.flushes.send(request);
        let written = (answer.await).unwrap_or_else(|_| Err("its thread has ended".into()));
        let problem = |cause| format!("the spend file cannot be written: {cause}");
        written.map_err(|cause| Error::new(Verdict::Transient, problem(cause)))
    }
}

fn millis(time: Duration) -> Millis {
    time.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Writes what is `unwritten` until nobody is left to ask for a flush.
fn write(mut disk: Disk, unwritten: &Mutex<Costs>, requests: &mpsc::Receiver<FlushRequest>) {
    let (mut due, mut was_written) = (Costs::default(), true);
    loop {
        let first = requests.recv_timeout(WRITE_EVERY);
        let is_last = matches!(first, Err(RecvTimeoutError::Disconnected));
        let waiting: Vec<_> = first.into_iter().chain(requests.try_iter()).collect();
        let new = std::mem::take(&mut *lock(unwritten));
        due.absorb(&new);
        let written = match due.0.is_empty() {
            true => Ok(()),
            false => disk.append(&due).map_err(|error| error.to_string()),
        };
        match &written {
            Ok(()) => {
                due = Costs::default();
                let now = millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
                if let Err(error) = disk.compact_if_due(now) {
                    tracing::warn!(%error, "the spend file could not be made smaller");
                }
            }
            Err(error) if was_written => {
                tracing::error!(
                    error,
                    "the spend file cannot be written; costs wait in memory"
                );
            }
            Err(_) => {}
        }
        was_written = written.is_ok();
        for request in waiting {
            let _ = request.send(written.clone());
        }
        if is_last {
            return;
        }
    }
}
