//! Listening, bounds on connections, and draining on a signal.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::Listener;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutStream;

/// What a connection may buffer each way, and so the longest head of a request.
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Server {
    listener: TcpListener,
    app: Router,
    stop: BoxFuture<'static, ()>,
}

impl Server {
    /// Prints the address once connections and signals are both safe to send.
    pub(crate) async fn bind(addresses: &[SocketAddr], app: Router) -> io::Result<Self> {
        let listener = TcpListener::bind(addresses).await?;
        let stop = stop_signal()?.boxed();
        _ = writeln!(
            io::stdout(),
            "listening on http://{}",
            listener.local_addr()?
        );
        Ok(Self {
            listener,
            app,
            stop,
        })
    }

    /// Serves until a signal, then gives the requests in flight `drain` to end.
    ///
    /// This is `axum::serve` with the bounds that it lacks.
    pub(crate) async fn run(
        mut self,
        max_connections: usize,
        patience: Duration,
        drain: Duration,
    ) -> anyhow::Result<()> {
        let places = Arc::new(Semaphore::new(max_connections));
        let (connections, mut tasks) = (GracefulShutdown::new(), JoinSet::new());
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(patience)
            .max_buf_size(BUFFER_BYTES);
        loop {
            // With no place free, newcomers wait in the system's backlog.
            let accept = async {
                let place = Arc::clone(&places).acquire_owned().await;
                (place, Listener::accept(&mut self.listener).await.0)
            };
            let (place, socket) = tokio::select! {
                accepted = accept => accepted,
                () = &mut self.stop => break,
            };
            let service = TowerToHyperService::new(self.app.clone());
            let connection = http.serve_connection(io(socket, patience), service);
            tasks.spawn(connections.watch(connection).map(|_| drop(place)));
            while tasks.try_join_next().is_some() {}
        }
        drop(self.listener);
        let drained = timeout(drain, connections.shutdown()).await.ok();
        // A request that is cut off is charged as it is dropped, which must be before costs are flushed.
        tasks.shutdown().await;
        drained
            .with_context(|| format!("requests were cut off after {drain:?}: see --drain-seconds"))
    }
}

/// A caller that stops reading would otherwise keep its place in flight at the provider.
fn io(socket: TcpStream, patience: Duration) -> impl hyper::rt::Read + hyper::rt::Write + Unpin {
    // Nagle's algorithm would hold a stream's small events back. They arrive either way.
    _ = socket.set_nodelay(true);
    let mut socket = TimeoutStream::new(socket);
    socket.set_write_timeout(Some(patience));
    TokioIo::new(Box::pin(socket))
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
