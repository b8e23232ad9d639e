use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{bail, ensure};
#[cfg(unix)]
use rustix::{fs::FlockOperation, fs::flock, io::Errno};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tower_ai::{ChatReply, Error, FinishReason};

use crate::record::{Id, Ids, Record, trim};

/// The results so far. Each line is one write, so a killed job leaves at most one torn line.
pub(crate) struct Output(File);

#[derive(Serialize)]
#[serde(untagged)]
enum Line<'a> {
    Answered {
        id: &'a RawValue,
        text: &'a str,
        source: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        incomplete: Option<&'a str>,
    },
    Failed {
        id: &'a RawValue,
        error: String,
    },
}

impl Output {
    /// Opens the output to add to it, and returns the ids that already have an answer.
    pub(crate) fn resume(path: &Path) -> anyhow::Result<(Self, Ids)> {
        let mut file = File::options().append(true).create(true).open(path)?;
        let mut done = Ids::default();
        if path.is_file() {
            lock(&file)?;
            (file, done) = keep_answers(&path.canonicalize()?)?;
        }
        Ok((Self(file), done))
    }

    pub(crate) fn write(
        &mut self,
        id: &Id,
        result: &Result<ChatReply, Error>,
    ) -> anyhow::Result<()> {
        let id = &*id.written;
        let mut line = serde_json::to_vec(&match result {
            Ok(reply) => Line::Answered {
                id,
                text: reply.text(),
                source: reply.source().as_str(),
                incomplete: why_incomplete(reply),
            },
            Err(error) => Line::Failed {
                id,
                error: error.to_string(),
            },
        })?;
        line.push(b'\n');
        Ok(self.0.write_all(&line)?)
    }
}

/// What is wrong with an answer that was cut off, filtered or empty.
pub(crate) fn why_incomplete(reply: &ChatReply) -> Option<&str> {
    match reply.finish_reason() {
        Some(reason @ (FinishReason::Length | FinishReason::ContentFilter)) => {
            Some(reason.as_str())
        }
        _ => reply.text().trim().is_empty().then_some("empty"),
    }
}

/// Whether `line` is only the start of one of ours, before any of the zeros that a power cut leaves.
fn is_torn(line: &[u8]) -> bool {
    let start = line.split(|&byte| byte == 0).next().unwrap_or_default();
    let is_cut = serde_json::from_slice::<IgnoredAny>(start).is_err_and(|error| error.is_eof());
    is_cut && matches!(start, [] | [b'{'] | [b'{', b'"', ..])
}

/// Rewrites the file without its torn and failed lines. Killed halfway, it leaves the old file whole.
fn keep_answers(path: &Path) -> anyhow::Result<(File, Ids)> {
    let old = File::open(path)?;
    let new = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    new.as_file()
        .set_permissions(old.metadata()?.permissions())?;
    let (mut kept, mut done) = (BufWriter::new(new.as_file()), Ids::default());
    for (line, number) in BufReader::new(old).split(b'\n').zip(1..) {
        let line = line?;
        let line = trim(&line);
        let is_ours = match Record::parse(line) {
            Ok(record) => match (record.id(), record.string("text")) {
                _ if record.field("prompt").is_some() => false,
                (Some(id), Some(_)) => {
                    if done.mark_done(id) {
                        kept.write_all(line)?;
                        kept.write_all(b"\n")?;
                    }
                    true
                }
                (id, _) => id.is_some() && record.field("error").is_some(),
            },
            Err(_) if is_torn(line) => true,
            Err(problem) => {
                bail!("line {number} is not a result, so this file was left as it is ({problem})")
            }
        };
        ensure!(
            is_ours,
            "line {number} is not a result, so this file was left as it is"
        );
    }
    kept.into_inner()
        .map_err(|error| error.into_error())?
        .sync_all()?;
    lock(new.as_file())?;
    Ok((new.persist(path)?, done))
}

/// A second job would replace the file under the first, whose later answers would then be lost.
#[cfg_attr(not(unix), expect(unused_variables))]
fn lock(file: &File) -> anyhow::Result<()> {
    // A file system that has no locks is no reason to stop. Windows' locks would keep readers out.
    #[cfg(unix)]
    ensure!(
        flock(file, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK),
        "another job is writing to this file"
    );
    Ok(())
}
