//! Listening, and draining on a signal.

use std::io;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::ListenerExt;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::time::sleep;

pub(crate) struct Server {
    listener: TcpListener,
    app: Router,
    stop: BoxFuture<'static, ()>,
}

impl Server {
    /// Prints the address once connections and signals are both safe to send.
    pub(crate) async fn bind(address: &str, app: Router) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let stop = stop_signal()?.boxed();
        println!("listening on http://{}", listener.local_addr()?);
        Ok(Self {
            listener,
            app,
            stop,
        })
    }

    /// Serves until a signal, then gives the requests in flight `drain` to end.
    pub(crate) async fn run(self, drain: Duration) -> anyhow::Result<()> {
        let stop = self.stop.shared();
        // Nagle's algorithm would hold a stream's small events back. They arrive either way.
        let listener = self.listener.tap_io(|socket| _ = socket.set_nodelay(true));
        let serving = axum::serve(listener, self.app).with_graceful_shutdown(stop.clone());
        tokio::select! {
            served = serving => served.context("cannot serve"),
            () = stop.then(|()| sleep(drain)) => {
                anyhow::bail!("requests were cut off after {drain:?}: see --drain-seconds")
            }
        }
    }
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
