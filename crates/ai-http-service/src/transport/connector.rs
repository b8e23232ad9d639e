//! Opens connections: TCP, then a proxy's tunnel, then TLS, all under one timeout.

use std::future::ready;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBuf, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout};
use tower::{ServiceExt, service_fn};
use tower_ai_core::{BoxError, TimedOut};
use tower_service::Service;

use super::failure::blame_proxy;
use super::proxy::Proxies;
use super::socket::{BoxIo, ConnectionHistory, Socket};
use super::streams::{FirstFrame, StreamLimit};
use super::tls::Tls;

/// Keeps NAT tables from forgetting a connection while a model thinks.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Connector(Arc<Dialer>);

struct Dialer {
    tcp: HttpConnector,
    proxies: Arc<Proxies>,
    tls: Tls,
    connect_timeout: Duration,
    write_timeout: Duration,
    stream_limit: StreamLimit,
}

impl Connector {
    pub(super) fn new(
        proxies: Arc<Proxies>,
        tls: Tls,
        connect_timeout: Duration,
        write_timeout: Duration,
    ) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        // Shares the time among a host's addresses, so that a dead one does not take it all.
        tcp.set_connect_timeout(Some(connect_timeout));
        Self(Arc::new(Dialer {
            tcp,
            proxies,
            tls,
            connect_timeout,
            write_timeout,
            stream_limit: StreamLimit::default(),
        }))
    }

    pub(super) fn stream_limit(&self) -> StreamLimit {
        self.0.stream_limit.clone()
    }
}

impl Service<Uri> for Connector {
    type Response = OpenConnection;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<OpenConnection, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        let dialer = Arc::clone(&self.0);
        Box::pin(async move {
            let (start, limit) = (Instant::now(), dialer.connect_timeout);
            match timeout(limit, dialer.connect(origin)).await {
                Ok(Ok(link)) => Ok(link),
                Ok(Err(error)) if start.elapsed() < limit => Err(error),
                _ => Err(TimedOut::new("timeouts.connect", limit).into()),
            }
        })
    }
}

impl Dialer {
    async fn connect(&self, origin: Uri) -> Result<OpenConnection, BoxError> {
        let history = Arc::default();
        let proxy = self.proxies.find(&origin);
        let mut io = match &proxy {
            Some(proxy) => {
                let reached = self.reach_proxy(proxy.uri(), &history).await;
                reached.map_err(blame_proxy)?
            }
            None => self.dial(&origin, &history).await?,
        };
        let forwarded = proxy.is_some() && !is_https(&origin);
        let mut is_h2 = false;
        if is_https(&origin) {
            if let Some(proxy) = proxy {
                io = tunnel(io, proxy, origin.clone()).await?;
            }
            (io, is_h2) = self.tls.handshake(&origin, io, true).await?;
            if !is_h2 {
                self.stream_limit.forget(&origin);
            }
        }
        Ok(OpenConnection {
            io: TokioIo::new(io),
            first_frame: is_h2.then(|| FirstFrame::new(origin, self.stream_limit.clone())),
            history,
            forwarded,
            is_h2,
        })
    }

    async fn dial(&self, url: &Uri, history: &Arc<ConnectionHistory>) -> Result<BoxIo, BoxError> {
        let stream = self.tcp.clone().oneshot(url.clone()).await?.into_inner();
        let socket = Socket::new(stream, self.write_timeout, Arc::clone(history));
        Ok(Box::new(socket))
    }

    async fn reach_proxy(
        &self,
        proxy: &Uri,
        history: &Arc<ConnectionHistory>,
    ) -> Result<BoxIo, BoxError> {
        if is_https(proxy) {
            let io = self.dial(proxy, history).await?;
            Ok(self.tls.handshake(proxy, io, false).await?.0)
        } else if proxy.scheme() == Some(&Scheme::HTTP) {
            self.dial(proxy, history).await
        } else {
            Err("SOCKS proxies are not supported; name an HTTP proxy or set NO_PROXY".into())
        }
    }
}

async fn tunnel(io: BoxIo, proxy: Intercept, origin: Uri) -> Result<BoxIo, BoxError> {
    let mut io = Some(TokioIo::new(io));
    let opened = service_fn(move |_| {
        ready(
            io.take()
                .ok_or(io::Error::from(io::ErrorKind::NotConnected)),
        )
    });
    let mut tunnel = Tunnel::new(proxy.uri().clone(), opened);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let tunnelling = tunnel.call(origin);
    Ok(tunnelling.await?.into_inner())
}

pub(super) fn is_https(url: &Uri) -> bool {
    url.scheme() == Some(&Scheme::HTTPS)
}

/// An open connection, as hyper-util's pool wants it.
pub(super) struct OpenConnection {
    io: TokioIo<BoxIo>,
    /// Until an HTTP/2 server has stated its settings.
    first_frame: Option<FirstFrame>,
    history: Arc<ConnectionHistory>,
    /// Plain HTTP through a proxy, which needs whole URLs in request lines.
    forwarded: bool,
    is_h2: bool,
}

impl Connection for OpenConnection {
    fn connected(&self) -> Connected {
        let connected = Connected::new()
            .proxy(self.forwarded)
            .extra(Arc::clone(&self.history));
        if self.is_h2 {
            connected.negotiated_h2()
        } else {
            connected
        }
    }
}

impl Read for OpenConnection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.first_frame.is_none() {
            return Pin::new(&mut self.io).poll_read(cx, buf);
        }
        // What is read through hyper's cursor cannot be looked at.
        let mut bytes = vec![0; buf.remaining()];
        let mut read = ReadBuf::new(&mut bytes);
        ready!(Pin::new(&mut self.io).poll_read(cx, read.unfilled()))?;
        self.first_frame.take_if(|frame| frame.read(read.filled()));
        buf.put_slice(read.filled());
        Poll::Ready(Ok(()))
    }
}

impl Write for OpenConnection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
