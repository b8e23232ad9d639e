//! A spend file on disk. No step leaves it without what it held, wherever that step is cut short.
//!
//! Costs are appended. When the file has doubled, its costs that still count are summed by slot into
//! a new file, which takes its place by a rename. So a budget keeps about 200 lines, and writing stays
//! in proportion to what is spent however many budgets there are.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fs4::{FileExt, TryLockError};

use super::costs::{Costs, HEADER, Millis};

/// A file may grow by this much besides, so that a small one is not rewritten all the time.
const SLACK_BYTES: u64 = 64 << 10;

pub(super) struct Disk {
    path: PathBuf,
    file: File,
    /// Where the last whole write ended.
    length: u64,
    length_when_compacted: u64,
    _lock: Lock,
}

/// It is on a file of its own, since the spend file is replaced from time to time.
struct Lock(File);

impl Lock {
    fn take(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        match FileExt::try_lock(&file) {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::Error(error)) => Err(error),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(
                "another process or client is spending from it, and only Redis can share a budget",
            )),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not do while a child process that is being started has a copy.
        let _ = FileExt::unlock(&self.0);
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([path.as_os_str(), suffix.as_ref()]).into()
}

impl Disk {
    pub(super) fn open(path: &Path) -> io::Result<(Self, Costs)> {
        fs::create_dir_all(path.with_file_name(""))?;
        let mut options = File::options();
        let options = options.read(true).write(true).create(true);
        options.open(path)?;
        // Through any link, which a rename would replace and which would have a lock of its own.
        let path = path.canonicalize()?;
        let lock = Lock::take(&with_suffix(&path, ".lock"))?;
        // Only now, since the lock's last holder may have replaced it.
        let file = options.open(&path)?;
        let mut disk = Self {
            path,
            length: file.metadata()?.len(),
            length_when_compacted: 0,
            file,
            _lock: lock,
        };
        if disk.length == 0 {
            disk.replace(&Costs::default())?;
        }
        disk.read().map(|costs| (disk, costs))
    }

    fn read(&mut self) -> io::Result<Costs> {
        self.file.rewind()?;
        Costs::read(BufReader::new(&self.file))
    }

    /// After an error, give the same costs again: whatever part of them was written is cut off first.
    pub(super) fn append(&mut self, costs: &Costs) -> io::Result<()> {
        self.file.set_len(self.length)?;
        self.file.seek(SeekFrom::Start(self.length))?;
        costs.write(&self.file)?;
        self.file.sync_data()?;
        self.length = self.file.stream_position()?;
        Ok(())
    }

    pub(super) fn compact_if_due(&mut self, now: Millis) -> io::Result<()> {
        if self.length <= 2 * self.length_when_compacted + SLACK_BYTES {
            return Ok(());
        }
        // Set beforehand, so that a disk with no room for the copy is not tried again at once.
        self.length_when_compacted = self.length;
        let mut costs = self.read()?;
        costs.drop_expired(now);
        self.replace(&costs)
    }

    fn replace(&mut self, costs: &Costs) -> io::Result<()> {
        let new = with_suffix(&self.path, ".new");
        let write = || {
            let mut options = File::options();
            let options = options.read(true).write(true).create(true).truncate(true);
            let mut file = options.open(&new)?;
            file.set_permissions(self.file.metadata()?.permissions())?;
            file.write_all(HEADER.as_bytes())?;
            costs.write(&file)?;
            file.sync_all()?;
            let length = file.stream_position()?;
            fs::rename(&new, &self.path).map(|()| (file, length))
        };
        (self.file, self.length) = write().inspect_err(|_| drop(fs::remove_file(&new)))?;
        self.length_when_compacted = self.length;
        // So that the rename outlasts a power cut, on the systems that can open a folder.
        let _ = File::open(self.path.with_file_name("")).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Millis = 24 * 3600 * 1000;

    fn cost(at: Millis, amount: u64) -> Costs {
        let mut costs = Costs::default();
        costs.add("acme".into(), DAY, at, amount);
        costs
    }

    fn total(disk: &mut Disk) -> u64 {
        let costs = disk.read().unwrap();
        costs.0["acme"].slots.values().map(|slot| slot.1).sum()
    }

    #[test]
    fn it_stays_small_and_keeps_what_still_counts() {
        let folder = tempfile::tempdir().unwrap();
        let (mut disk, _) = Disk::open(&folder.path().join("spend")).unwrap();
        let mut longest = 0;
        for now in (1..=100).map(|round| round * DAY / 2) {
            let mut costs = Costs::default();
            (0..100).for_each(|slot| costs.absorb(&cost(now - slot * DAY / 200, 1)));
            disk.append(&costs).unwrap();
            disk.compact_if_due(now).unwrap();
            longest = longest.max(disk.length);
            let mut costs = disk.read().unwrap();
            costs.drop_expired(now);
            assert_eq!(
                costs.0["acme"].slots.len(),
                if now < DAY { 100 } else { 200 }
            );
        }
        assert!(longest < 2 * SLACK_BYTES, "{longest}");
    }

    #[test]
    fn a_write_that_failed_halfway_counts_once_when_it_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let (mut disk, _) = Disk::open(&folder.path().join("spend")).unwrap();
        disk.append(&cost(0, 1)).unwrap();
        cost(DAY, 20).write(&disk.file).unwrap();
        cost(2 * DAY, 300).write(&disk.file).unwrap();
        disk.append(&cost(DAY, 320)).unwrap();
        assert_eq!(total(&mut disk), 321);
    }

    #[test]
    fn a_copy_that_cannot_be_written_leaves_the_file_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let (mut disk, _) = Disk::open(&folder.path().join("spend")).unwrap();
        disk.append(&cost(0, 7)).unwrap();
        fs::create_dir(folder.path().join("spend.new")).unwrap();
        disk.replace(&Costs::default()).unwrap_err();
        disk.append(&cost(0, 1)).unwrap();
        assert_eq!(total(&mut disk), 8);
    }
}
