use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker, ready};

use bytes::Bytes;
use http::{Extensions, HeaderMap, Request};
use http_body::{Body, Frame, SizeHint};
use tower_layer::Layer;
use tower_service::Service;

use super::Http;
use crate::kit::lock;
use crate::{BoxError, Context, Error, Outcome, Repeat, Verdict};

/// Makes HTTP requests `Clone`, so that retry, hedge and fallback layers beneath it can repeat them.
///
/// The body is recorded as it is sent, so a streaming upload is not held up. One that outgrows the
/// cap is sent once, whole, and the [`Http`] classifier then forbids a repeat.
///
/// A layer beneath that was given no classifier repeats only the methods that `Http` would.
#[derive(Clone, Copy, Debug)]
pub struct ReplayLayer {
    max_bytes: usize,
}

impl ReplayLayer {
    /// Records up to 4 MiB of each body.
    pub const fn new() -> Self {
        Self { max_bytes: 4 << 20 }
    }

    /// Sets how much of each body is recorded.
    #[must_use]
    pub const fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.max_bytes = max_bytes;
        self
    }
}

impl Default for ReplayLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for ReplayLayer {
    type Service = ReplayService<S>;

    fn layer(&self, inner: S) -> ReplayService<S> {
        ReplayService {
            inner,
            max_bytes: self.max_bytes,
        }
    }
}

/// The service that [`ReplayLayer`] makes.
#[derive(Clone, Debug)]
pub struct ReplayService<S> {
    inner: S,
    max_bytes: usize,
}

impl<S, B> Service<Request<B>> for ReplayService<S>
where
    S: Service<Request<ReplayBody>>,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> S::Future {
        let lost = Lost::default();
        let mut request = request.map(|body| ReplayBody::new(body, self.max_bytes, lost.clone()));
        request.extensions_mut().insert(lost);
        #[cfg(feature = "grpc")]
        Upload::attach(&mut request);
        let repeat = Http::repeat_or(&request, Repeat::IfUnsent);
        let context = Context::current().with_repeat_by_protocol(repeat);
        context.enter(|| self.inner.call(request))
    }
}

/// Set once the body can no longer be read from its start.
#[derive(Clone, Default)]
struct Lost(Arc<AtomicBool>);

pub(super) fn is_lost(extensions: &Extensions) -> bool {
    extensions
        .get::<Lost>()
        .is_some_and(|lost| lost.0.load(Relaxed))
}

/// A request body whose clones each read all of it.
#[derive(Clone)]
pub struct ReplayBody {
    recording: Arc<Mutex<Recording>>,
    size: SizeHint,
    frames_read: usize,
    bytes_read: u64,
}

crate::opaque_debug!(ReplayBody);

type PolledFrame = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

struct Recording {
    source: Pin<Box<dyn OriginalBody>>,
    frames: Vec<Recorded>,
    frames_taken: usize,
    ended: bool,
    failed: bool,
    room: usize,
    lost: Lost,
    readers: Arc<Readers>,
}

#[derive(Clone)]
enum Recorded {
    Data(Bytes),
    Trailers(HeaderMap),
}

impl ReplayBody {
    fn new<B>(body: B, max_bytes: usize, lost: Lost) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let size = body.size_hint();
        let recording = Recording {
            ended: body.is_end_stream(),
            source: Box::pin(body),
            frames: Vec::new(),
            frames_taken: 0,
            failed: false,
            // A body known to be too large is lost with its first frame, before a repeat could start.
            room: if size.lower() > max_bytes as u64 {
                0
            } else {
                max_bytes
            },
            lost,
            readers: Arc::default(),
        };
        Self {
            recording: Arc::new(Mutex::new(recording)),
            size,
            frames_read: 0,
            bytes_read: 0,
        }
    }
}

impl Recording {
    fn poll_frame(&mut self, index: usize, cx: &task::Context<'_>) -> PolledFrame {
        if let Some(frame) = self.frames.get(index) {
            return Poll::Ready(Some(Ok(match frame.clone() {
                Recorded::Data(data) => Frame::data(data),
                Recorded::Trailers(trailers) => Frame::trailers(trailers),
            })));
        }
        if self.failed || index < self.frames_taken {
            let outcome = Outcome::new(Verdict::Transient).blameless();
            let error = Error::new(outcome, "the request body can no longer be replayed");
            return Poll::Ready(Some(Err(error.into())));
        }
        if self.ended {
            return Poll::Ready(None);
        }
        self.readers.add(cx.waker());
        let waker = Waker::from(Arc::clone(&self.readers));
        let next = ready!(
            self.source
                .as_mut()
                .poll_source(&mut task::Context::from_waker(&waker))
        );
        self.readers.remove(cx.waker());
        waker.wake();
        match &next {
            Some(Ok(frame)) => self.record(frame),
            Some(Err(_)) => {
                self.failed = true;
                self.lose();
            }
            None => self.ended = true,
        }
        Poll::Ready(next)
    }

    fn record(&mut self, frame: &Frame<Bytes>) {
        self.frames_taken += 1;
        self.ended = self.source.has_ended();
        let data = frame.data_ref().cloned();
        // An empty frame counts as a byte, so that no body grows the recording without bound.
        match self
            .room
            .checked_sub(data.as_ref().map_or(0, |data| data.len().max(1)))
        {
            Some(room) if !self.lost.0.load(Relaxed) => {
                self.room = room;
                let trailers = || frame.trailers_ref().cloned().map(Recorded::Trailers);
                self.frames
                    .extend(data.map(Recorded::Data).or_else(trailers));
            }
            _ => self.lose(),
        }
    }

    fn lose(&mut self) {
        self.lost.0.store(true, Relaxed);
        self.frames = Vec::new();
    }
}

impl Body for ReplayBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> PolledFrame {
        let next = ready!(lock(&self.recording).poll_frame(self.frames_read, cx));
        if let Some(Ok(frame)) = &next {
            self.frames_read += 1;
            self.bytes_read += frame.data_ref().map_or(0, |data| data.len() as u64);
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        let recording = lock(&self.recording);
        recording.ended && self.frames_read == recording.frames_taken
    }

    fn size_hint(&self) -> SizeHint {
        let mut hint = SizeHint::new();
        hint.set_lower(self.size.lower().saturating_sub(self.bytes_read));
        if let Some(upper) = self.size.upper() {
            hint.set_upper(upper.saturating_sub(self.bytes_read));
        }
        hint
    }
}

/// The original body, with its type erased.
trait OriginalBody: Send {
    fn poll_source(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> PolledFrame;
    fn has_ended(&self) -> bool;
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send> OriginalBody for B {
    fn poll_source(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> PolledFrame {
        // An upload that breaks is the caller's doing, and says nothing of the service.
        self.poll_frame(cx)
            .map_err(|error| Error::new(Verdict::Invalid, error).into())
    }

    fn has_ended(&self) -> bool {
        self.is_end_stream()
    }
}

/// A view of a request's recording, which does not keep it alive.
#[cfg(feature = "grpc")]
#[derive(Clone)]
pub(crate) struct Upload(std::sync::Weak<Mutex<Recording>>);

#[cfg(feature = "grpc")]
impl Upload {
    fn attach(request: &mut Request<ReplayBody>) {
        let upload = Self(Arc::downgrade(&request.body().recording));
        request.extensions_mut().insert(upload);
    }

    /// Whether the caller has sent all of the body, and someone could still send it again.
    pub(crate) fn is_replayable_whole(&self) -> bool {
        self.0.upgrade().is_some_and(|recording| {
            let recording = lock(&recording);
            recording.ended && !recording.lost.0.load(Relaxed)
        })
    }
}

/// Wakes every clone that waits for the next frame, since a hedge reads two at once.
#[derive(Default)]
struct Readers(Mutex<Vec<Waker>>);

impl Readers {
    fn add(&self, waker: &Waker) {
        self.remove(waker);
        lock(&self.0).push(waker.clone());
    }

    fn remove(&self, waker: &Waker) {
        lock(&self.0).retain(|known| !known.will_wake(waker));
    }
}

impl Wake for Readers {
    fn wake(self: Arc<Self>) {
        let wakers = std::mem::take(&mut *lock(&self.0));
        wakers.into_iter().for_each(Waker::wake);
    }
}
