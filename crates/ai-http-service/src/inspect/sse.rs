//! Splits a stream into server-sent events.
//!
//! A parser that follows the standard drops two things that providers report errors with: an
//! `error:` field, and JSON with no field name. This one keeps both, and copies nothing when an
//! event is one line within one frame.

use std::mem::take;

use bytes::{Buf, Bytes};

#[derive(Debug, PartialEq)]
pub(super) enum SseEvent {
    Data(Bytes),
    /// The data of an `error` event, or the value of an `error:` field.
    Error(Bytes),
    /// JSON that was sent with no field name.
    Bare(Bytes),
}

/// An event is over the size limit.
#[derive(Debug, PartialEq)]
pub(super) struct Oversize;

#[derive(Default)]
pub(super) struct Splitter {
    input: Bytes,
    /// The start of a line that an earlier frame left unfinished.
    partial: Vec<u8>,
    /// The event's first line of data, until a second one moves it to `joined`.
    first: Option<Bytes>,
    joined: Vec<u8>,
    is_error: bool,
    is_bare: bool,
    after_cr: bool,
    past_first_line: bool,
}

impl Splitter {
    /// Takes the next frame, once [`next`](Self::next) has used up the last.
    pub(super) fn feed(&mut self, frame: Bytes) {
        self.input = frame;
    }

    /// The bytes of the event that is still arriving.
    pub(super) fn pending(&self) -> usize {
        self.partial.len() + self.joined.len() + self.first.as_ref().map_or(0, Bytes::len)
    }

    /// What is left of the last frame.
    pub(super) fn unread(&mut self) -> &mut Bytes {
        &mut self.input
    }

    pub(super) fn next(&mut self, limit: usize) -> Result<Option<SseEvent>, Oversize> {
        while !self.input.is_empty() {
            if take(&mut self.after_cr) && self.input[0] == b'\n' {
                self.input.advance(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', &self.input);
            if self.pending() + end.unwrap_or(self.input.len()) > limit {
                return Err(Oversize);
            }
            let Some(end) = end else {
                self.partial.extend_from_slice(&take(&mut self.input));
                break;
            };
            let mut line = self.input.split_to(end);
            self.after_cr = self.input.get_u8() == b'\r';
            if self.after_cr && self.input.starts_with(b"\n") {
                self.input.advance(1);
                self.after_cr = false;
            }
            if !self.partial.is_empty() {
                self.partial.extend_from_slice(&line);
                line = take(&mut self.partial).into();
            }
            if let Some(event) = self.line(line) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// What is left at the end. An unfinished event is dropped, but bare JSON has no terminator.
    pub(super) fn finish(&mut self) -> Option<SseEvent> {
        if !self.partial.is_empty() {
            let line = take(&mut self.partial);
            if let Some(event) = self.line(line.into()) {
                return Some(event);
            }
        }
        self.is_bare.then(|| self.dispatch())?
    }

    fn line(&mut self, mut line: Bytes) -> Option<SseEvent> {
        if !std::mem::replace(&mut self.past_first_line, true) && line.starts_with(b"\xEF\xBB\xBF")
        {
            line.advance(3);
        }
        if line.is_empty() {
            // Bare JSON runs to the next field or the end, so that the first of several documents
            // is never taken for the whole reply.
            return (!self.is_bare).then(|| self.dispatch())?;
        }
        let colon = memchr::memchr(b':', &line).unwrap_or(line.len());
        let value = (colon + 1 + usize::from(line.get(colon + 1) == Some(&b' '))).min(line.len());
        let field = &line[..colon];
        let is_field = matches!(field, b"data" | b"error" | b"event");
        let ended = if self.is_bare && is_field {
            self.dispatch()
        } else {
            None
        };
        match field {
            b"event" => self.is_error = &line[value..] == b"error",
            b"data" | b"error" => {
                self.is_error |= field == b"error";
                line.advance(value);
                self.append(line);
            }
            b"" => {}
            _ if self.is_bare => self.append(line),
            _ if self.pending() == 0 && matches!(line.trim_ascii_start(), [b'{' | b'[', ..]) => {
                self.is_bare = true;
                self.append(line);
            }
            _ => {}
        }
        ended
    }

    fn append(&mut self, data: Bytes) {
        if self.first.is_none() && self.joined.is_empty() {
            self.first = Some(data);
            return;
        }
        self.joined
            .extend_from_slice(&self.first.take().unwrap_or_default());
        self.joined.push(b'\n');
        self.joined.extend_from_slice(&data);
    }

    fn dispatch(&mut self) -> Option<SseEvent> {
        let data = self
            .first
            .take()
            .unwrap_or_else(|| take(&mut self.joined).into());
        match (take(&mut self.is_error), take(&mut self.is_bare)) {
            _ if data.trim_ascii().is_empty() => None,
            (true, _) => Some(SseEvent::Error(data)),
            (_, true) => Some(SseEvent::Bare(data)),
            _ => Some(SseEvent::Data(data)),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// The events of `bytes`, fed in frames of up to `frame` bytes, and whether one was too large.
    fn split(bytes: &[u8], frame: usize, limit: usize, rng: &mut Rng) -> (Vec<SseEvent>, bool) {
        let (mut splitter, mut events) = (Splitter::default(), Vec::new());
        let mut rest = Bytes::copy_from_slice(bytes);
        while !rest.is_empty() {
            splitter.feed(rest.split_to(rng.usize(..=frame).min(rest.len())));
            loop {
                match splitter.next(limit) {
                    Ok(Some(event)) => events.push(event),
                    Ok(None) => break,
                    Err(Oversize) => return (events, true),
                }
            }
            assert!(splitter.pending() <= limit + 1);
        }
        events.extend(splitter.finish());
        (events, false)
    }

    #[test]
    fn what_is_written_by_the_standard_is_read_back() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..2000 {
            let end = ["\n", "\r\n", "\r"][rng.usize(..3)];
            let mut text = String::from(["", "\u{feff}"][rng.usize(..2)]);
            let mut expected = Vec::new();
            for _ in 0..rng.usize(..5) {
                let words = ["a", "x: y", "สวัสดี", "🌊 ", "data: b", "{}", ":"];
                let lines: Vec<_> = (0..rng.usize(1..4))
                    .map(|_| words[rng.usize(..words.len())])
                    .collect();
                for line in &lines {
                    let noise = [
                        ": comment",
                        "id: 7",
                        "retry: 1",
                        "event: message",
                        "unknown",
                    ];
                    let (noise, space) =
                        (noise[rng.usize(..noise.len())], ["", " "][rng.usize(..2)]);
                    text += &format!("{noise}{end}data:{space}{line}{end}");
                }
                text += &end.repeat(rng.usize(1..3));
                expected.push(SseEvent::Data(lines.join("\n").into()));
            }
            text += ["", "data: unfinished", "data: unfinished\n"][rng.usize(..3)];
            assert_eq!(
                split(text.as_bytes(), 9, 1000, &mut rng),
                (expected, false),
                "{text:?}"
            );
        }
    }

    #[test]
    fn any_bytes_give_the_same_events_however_they_are_framed() {
        let parts: [&[u8]; 14] = [
            b"data:",
            b"error:",
            b"event: error",
            b"\n",
            b"\n\n",
            b"\r",
            b"\r\n",
            b" ",
            b":",
            b"{",
            b"x",
            b"\xEF\xBB\xBF",
            b"\xFF",
            b"\0",
        ];
        let mut rng = Rng::with_seed(2);
        let (mut events, mut refusals) = (0, 0);
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..rng.usize(..40))
                .flat_map(|_| parts[rng.usize(..parts.len())])
                .copied()
                .collect();
            let whole = split(&bytes, 1 << 20, 32, &mut rng);
            assert_eq!(
                split(&bytes, 3, 32, &mut rng),
                whole,
                "{}",
                bytes.escape_ascii()
            );
            events += whole.0.len();
            refusals += usize::from(whole.1);
        }
        assert!(
            events > 500 && refusals > 100,
            "{events} events and {refusals} refusals"
        );
    }
}
