//! A TCP stream with a write timeout, and what requests need to know of its past.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper_util::client::legacy::connect::Connected;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tower_ai_core::TimedOut;
use tower_ai_core::kit::lock;

use super::stall::Stall;

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A socket under any number of TLS sessions: none, the origin's, and a proxy's.
pub(super) type BoxIo = Box<dyn Io>;

/// What has happened on one connection. hyper-util attaches it to replies and errors.
#[derive(Default)]
pub(super) struct ConnectionHistory {
    answered: AtomicBool,
    writes: Mutex<Writes>,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Writes {
    #[default]
    NeverBlocked,
    Blocked,
    UnblockedAt(Instant),
    /// Kept here because HTTP/2 reduces the socket's error to a string.
    TimedOut(TimedOut),
}

impl ConnectionHistory {
    pub(super) fn of(connection: &Connected) -> Option<Arc<Self>> {
        let mut extras = http::Extensions::new();
        connection.get_extras(&mut extras);
        extras.remove()
    }

    pub(super) fn note_answer(&self) {
        self.answered.store(true, Relaxed);
    }

    pub(super) fn has_answered(&self) -> bool {
        self.answered.load(Relaxed)
    }

    pub(super) fn writes(&self) -> Writes {
        *lock(&self.writes)
    }
}

pub(super) struct Socket {
    stream: TcpStream,
    stall: Stall,
    history: Arc<ConnectionHistory>,
}

impl Socket {
    pub(super) fn new(
        stream: TcpStream,
        write_timeout: Duration,
        history: Arc<ConnectionHistory>,
    ) -> Self {
        Self {
            stream,
            stall: Stall::new("timeouts.write", write_timeout),
            history,
        }
    }

    fn watch(
        &mut self,
        cx: &mut Context<'_>,
        write: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            if self.stall.end() {
                *lock(&self.history.writes) = Writes::UnblockedAt(Instant::now());
            }
            return write;
        }
        *lock(&self.history.writes) = Writes::Blocked;
        let timed_out = ready!(self.stall.poll_expired(cx));
        *lock(&self.history.writes) = Writes::TimedOut(timed_out);
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, timed_out)))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.watch(cx, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.watch(cx, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
