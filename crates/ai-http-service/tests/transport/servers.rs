use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub(crate) const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
pub(crate) const UNFINISHED: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nok";

/// Runs `handle` for each connection, with its number. Gives `127.0.0.1:PORT`.
pub(crate) async fn serve<F>(handle: impl Fn(usize, TcpStream) -> F + Send + 'static) -> String
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        for number in 0.. {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(handle(number, stream));
        }
    });
    address
}

pub(crate) async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?.into());
    }
    Some(head)
}

/// The heads that a server has read, each with the number of its connection.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<(usize, String)>>>);

impl Log {
    pub(crate) fn push(&self, connection: usize, head: &str) {
        self.0
            .lock()
            .unwrap()
            .push((connection, head.to_lowercase()));
    }

    pub(crate) fn connections(&self) -> Vec<usize> {
        self.0.lock().unwrap().iter().map(|it| it.0).collect()
    }

    pub(crate) fn heads(&self) -> Vec<String> {
        self.0
            .lock()
            .unwrap()
            .iter()
            .map(|it| it.1.clone())
            .collect()
    }
}

/// Answers requests that have no body with `reply(connection, request on it)`; `None` hangs up.
pub(crate) async fn scripted(
    reply: impl Fn(usize, usize) -> Option<Vec<u8>> + Clone + Send + 'static,
) -> (String, Log) {
    let log = Log::default();
    let seen = log.clone();
    let address = serve(move |connection, mut stream| {
        let (reply, seen) = (reply.clone(), seen.clone());
        async move {
            for request in 0.. {
                let Some(head) = read_head(&mut stream).await else {
                    break;
                };
                seen.push(connection, &head);
                let Some(bytes) = reply(connection, request) else {
                    break;
                };
                let _ = stream.write_all(&bytes).await;
            }
        }
    });
    (format!("http://{}", address.await), log)
}

pub(crate) async fn always(reply: &[u8]) -> (String, Log) {
    let reply = reply.to_vec();
    scripted(move |_, _| Some(reply.clone())).await
}

/// Takes connections and neither reads nor writes.
pub(crate) async fn deaf() -> String {
    serve(|_, stream| async move {
        let _held = stream;
        std::future::pending().await
    })
    .await
}

/// An address that refuses connections.
pub(crate) async fn closed_port() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    listener.local_addr().unwrap().to_string()
}

/// An acceptor with a new certificate for `name`, and that certificate as PEM.
#[allow(deprecated, reason = "ring is the provider that the transport uses")]
pub(crate) fn acceptor(name: &str, protocol: &str) -> (TlsAcceptor, String) {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())
        .unwrap();
    config.alpn_protocols = vec![protocol.into()];
    (Arc::new(config).into(), made.cert.pem())
}

/// Answers with the HTTP version, the connection's number and whether proxy credentials came.
pub(crate) async fn https(name: &str, protocol: &'static str) -> (String, String) {
    let (acceptor, pem) = acceptor(name, protocol);
    let address = serve(move |number, stream| {
        let accepting = acceptor.accept(stream);
        let service = hyper::service::service_fn(move |request: http::Request<_>| async move {
            let leaked = request.headers().contains_key("proxy-authorization");
            let body = format!("{:?} {number} {leaked}", request.version());
            Ok::<_, Infallible>(http::Response::new(body))
        });
        async move {
            let Ok(io) = accepting.await.map(TokioIo::new) else {
                return;
            };
            let _ = match protocol {
                "h2" => {
                    http2::Builder::new(TokioExecutor::new())
                        .serve_connection(io, service)
                        .await
                }
                _ => http1::Builder::new().serve_connection(io, service).await,
            };
        }
    });
    (format!("https://{}", address.await), pem)
}
