//! How many streams a server allows on one connection.
//!
//! hyper-util does not say, but an HTTP/2 server's first frame does (RFC 9113, sections 3.4 and 6.5).

use http::Uri;
use http::uri::Authority;
use tokio::sync::watch;

/// A frame's head has three bytes of length, a type, flags, and four bytes of stream.
const HEAD: usize = 9;
const MAX_CONCURRENT_STREAMS: [u8; 2] = [0, 3];

/// Room for 40 settings, where about ten are defined.
const MOST_READ: usize = 249;

/// What the server of the latest connection allows. Clones share it.
#[derive(Clone, Default)]
pub(super) struct StreamLimit(watch::Sender<Option<Stated>>);

/// A server that speaks HTTP/2 and its limit, or `None` if no such server is known.
type Stated = Option<(Authority, usize)>;

impl StreamLimit {
    /// Notes that `origin` speaks HTTP/1.
    pub(super) fn forget(&self, origin: &Uri) {
        self.0.send_modify(|stated| {
            let stated = stated.get_or_insert_default();
            stated.take_if(|(host, _)| origin.authority() == Some(host));
        });
    }

    /// Lets those who wait go on, whatever is known by now.
    pub(super) fn end_wait(&self) {
        self.0
            .send_modify(|stated| _ = stated.get_or_insert_default());
    }

    /// The limit at `origin` if it has one, once the very first connection has been made.
    pub(super) async fn at(&self, origin: &Uri) -> Option<usize> {
        let mut changes = self.0.subscribe();
        let known = changes.wait_for(Option::is_some).await.ok()?;
        let (host, streams) = known.as_ref()?.as_ref()?;
        (origin.authority() == Some(host)).then_some(*streams)
    }
}

/// Gathers the first frame that a server sends.
pub(super) struct FirstFrame {
    bytes: Vec<u8>,
    origin: Uri,
    limit: StreamLimit,
}

impl FirstFrame {
    pub(super) fn new(origin: Uri, limit: StreamLimit) -> Self {
        let bytes = Vec::new();
        Self {
            bytes,
            origin,
            limit,
        }
    }

    /// Takes in what was read, and says whether the frame is whole and the limit set.
    pub(super) fn read(&mut self, bytes: &[u8]) -> bool {
        (self.bytes).extend(bytes.iter().take(MOST_READ - self.bytes.len()));
        let &[high, middle, low, ..] = self.bytes.as_slice() else {
            return false;
        };
        let end = HEAD + u32::from_be_bytes([0, high, middle, low]) as usize;
        let Some(settings) = self.bytes.get(HEAD..end.min(MOST_READ)) else {
            return false;
        };
        let stated = (settings.chunks_exact(6).rev())
            .find_map(|setting| setting.strip_prefix(&MAX_CONCURRENT_STREAMS)?.first_chunk());
        let streams = stated.map_or(usize::MAX, |it| u32::from_be_bytes(*it).max(1) as usize);
        let stated = self.origin.authority().map(|host| (host.clone(), streams));
        self.limit.0.send_replace(Some(stated));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_limit_is_read_from_a_frame_that_comes_in_pieces() {
        let (window, streams) = ([0, 4, 0, 1, 0, 0], |count| [0, 3, 0, 0, 0, count]);
        for (settings, expected) in [
            (vec![], usize::MAX),
            (vec![window], usize::MAX),
            (vec![window, streams(32), window], 32),
            (vec![streams(0)], 1),
        ] {
            let head = [0, 0, 6 * settings.len() as u8, 4, 0, 0, 0, 0, 0];
            let (frame, limit) = (
                [&head, settings.as_flattened()].concat(),
                StreamLimit::default(),
            );
            let [origin, other] = ["https://a.test", "https://b.test"].map(Uri::from_static);
            let mut first = FirstFrame::new(origin.clone(), limit.clone());
            let whole_at = frame.iter().position(|byte| first.read(&[*byte]));
            assert_eq!(whole_at, Some(frame.len() - 1));
            limit.forget(&other);
            assert_eq!(
                (limit.at(&origin).await, limit.at(&other).await),
                (Some(expected), None)
            );
            limit.forget(&origin);
            assert_eq!(limit.at(&origin).await, None);
        }
    }
}
