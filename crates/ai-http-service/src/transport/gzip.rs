use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};

/// Decompresses a body in small pieces, so that the reader's limits apply before memory is spent.
pub(super) struct Gunzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    input: Bytes,
    fed: bool,
}

impl Gunzip {
    /// A decoder if `headers` call for one. They then describe the decompressed body.
    pub(super) fn for_reply(headers: &mut HeaderMap) -> Option<Box<Self>> {
        let coding = headers.get(CONTENT_ENCODING)?.as_bytes();
        if !coding.eq_ignore_ascii_case(b"gzip") && !coding.eq_ignore_ascii_case(b"x-gzip") {
            return None;
        }
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        Some(Box::new(Self {
            decoder: MultiGzDecoder::new(Vec::new()),
            input: Bytes::new(),
            fed: false,
        }))
    }

    /// Takes more input, once `next_piece` has used up the last.
    pub(super) fn feed(&mut self, input: Bytes) {
        self.fed |= !input.is_empty();
        self.input = input;
    }

    pub(super) fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        while !self.input.is_empty() {
            // One write fills the decoder's fixed buffer at most once.
            match self.decoder.write(&self.input)? {
                0 => return Err(io::ErrorKind::InvalidData.into()),
                used => self.input.advance(used),
            }
            self.decoder.flush()?;
            let piece = std::mem::take(self.decoder.get_mut());
            if !piece.is_empty() {
                return Ok(Some(piece.into()));
            }
        }
        Ok(None)
    }

    /// Fails if the input stopped short. No input at all is an empty body, as proxies send with errors.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        if self.fed {
            self.decoder.try_finish()?;
        }
        Ok(())
    }
}
