use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::record::{Id, Record, trim};

/// Several times the largest context window.
const MAX_LINE_BYTES: u64 = 16 << 20;

pub(crate) struct Job {
    pub(crate) id: Id,
    pub(crate) prompt: String,
}

/// A line that is not blank: a job, or what is wrong with it.
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) job: Result<Job, String>,
}

/// Reads the input a line at a time.
pub(crate) fn read(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Line>> + use<>> {
    let (mut reader, mut number) = (BufReader::new(File::open(path)?), 0);
    let mut next = move || loop {
        let mut line = Vec::new();
        number += 1;
        let length = (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?;
        let job = match trim(&line) {
            _ if length == 0 => return Ok(None),
            _ if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") => {
                reader.skip_until(b'\n')?;
                Err(format!(
                    "longer than the limit of {} MiB",
                    MAX_LINE_BYTES >> 20
                ))
            }
            [] => continue,
            line => parse(line),
        };
        return Ok(Some(Line { number, job }));
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

/// How many lines there are to do, unless the input is a pipe, which can be read only once.
pub(crate) fn count(path: &Path) -> io::Result<Option<u64>> {
    if !path.metadata()?.is_file() {
        return Ok(None);
    }
    read(path)?
        .try_fold(0, |count, line| line.map(|_| count + 1))
        .map(Some)
}

fn parse(line: &[u8]) -> Result<Job, String> {
    let record = Record::parse(line)?;
    Ok(Job {
        id: record
            .id()
            .ok_or("needs an `id` that is a string or a number")?,
        prompt: record
            .string("prompt")
            .ok_or("needs a `prompt` that is a string")?,
    })
}
