use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use super::MockProvider;

/// Room for a load test's connections to arrive all at once.
const BACKLOG: u32 = 4096;

/// A [`MockProvider`] on a loopback port. Dropping it stops the server.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct MockServer {
    mock: MockProvider,
    address: SocketAddr,
    state: ServerState,
}

#[derive(Debug)]
enum ServerState {
    /// The task ends when the sender is dropped.
    Up(oneshot::Sender<()>, JoinHandle<()>),
    Down {
        _reservation: Option<TcpSocket>,
    },
}

impl MockServer {
    pub(super) async fn start(mock: MockProvider) -> io::Result<Self> {
        let mut server = Self {
            mock,
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            state: ServerState::Down { _reservation: None },
        };
        server.restart().await?;
        Ok(server)
    }

    /// The base URL to give a client: `http://127.0.0.1:PORT/v1`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// The address, which stays the same across restarts.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops as a killed process would: open connections are cut and new ones refused.
    pub async fn kill(&mut self) {
        let down = ServerState::Down { _reservation: None };
        if let ServerState::Up(stop, task) = std::mem::replace(&mut self.state, down) {
            drop(stop);
            // It fails only if the runtime is shutting down, which stops the server too.
            let _ = task.await;
        }
        // Keeps a test that runs alongside from being given the port. On other systems a bound
        // socket may leave callers waiting instead of refusing them.
        if cfg!(target_os = "linux") {
            let _reservation = bind(self.address).ok();
            self.state = ServerState::Down { _reservation };
        }
    }

    /// Listens again on the same port, with the same script and counts. A running server is
    /// killed first.
    pub async fn restart(&mut self) -> io::Result<()> {
        self.kill().await;
        let listener = bind(self.address)?.listen(BACKLOG)?;
        self.address = listener.local_addr()?;
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(serve(listener, self.mock.clone(), stopped));
        self.state = ServerState::Up(stop, task);
        Ok(())
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    // On Windows the option would let others take over a port that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket)
}

async fn serve(listener: TcpListener, mock: MockProvider, mut stopped: oneshot::Receiver<()>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => {
                let Ok((stream, _)) = accepted else { continue };
                // Without it the chunks still arrive, only later.
                let _ = stream.set_nodelay(true);
                let service = TowerToHyperService::new(mock.clone());
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        }
    }
    drop(listener);
    connections.shutdown().await;
}

impl MockProvider {
    /// Serves HTTP/1.1 on a free loopback port until the returned server is dropped.
    pub async fn listen(&self) -> io::Result<MockServer> {
        MockServer::start(self.clone()).await
    }
}
