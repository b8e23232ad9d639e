//! What proxies and failing servers do, and a tonic server never does.

use bytes::Bytes;
use h2::Reason;
use h2::server::SendResponse;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tower_ai::Classify;
use tower_ai::grpc::Grpc;

use crate::echo::{Client, Echo, endpoint, feed};
use crate::{listen, opens_after, tally};

/// An HTTP/2 server that reads each request to its end and hands it to `answer`.
async fn serve(answer: impl Fn(SendResponse<Bytes>) + Copy + Send + 'static) -> Endpoint {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let (socket, _) = listener.accept().await.unwrap();
        let mut connection = h2::server::handshake(socket).await.unwrap();
        while let Some(Ok((mut request, respond))) = connection.accept().await {
            tokio::spawn(async move {
                while request.body_mut().data().await.is_some() {}
                answer(respond);
            });
        }
    });
    endpoint(address)
}

fn head(status: u16, content_type: &str) -> http::Response<()> {
    let response = http::Response::builder().header("content-type", content_type);
    response.status(status).body(()).unwrap()
}

/// The status that the caller gets, and the breaker's tally.
async fn call(endpoint: Endpoint) -> (Code, [u64; 3]) {
    let breaker = opens_after(9);
    let (_, code) = Client::guarded(&endpoint, &breaker).stream(&["a"]).await;
    (code, tally(&breaker))
}

#[tokio::test]
async fn a_response_with_no_grpc_status_is_read_by_its_http_status() {
    for (status, code, counts) in [
        (200, Code::Unknown, [0, 1, 0]),
        (400, Code::Internal, [0, 1, 0]),
        (401, Code::Unauthenticated, [0, 0, 1]),
        (403, Code::PermissionDenied, [0, 0, 1]),
        (404, Code::Unimplemented, [0, 0, 1]),
        (429, Code::Unavailable, [0, 3, 0]),
        (500, Code::Unknown, [0, 1, 0]),
        (502, Code::Unavailable, [0, 3, 0]),
    ] {
        let proxy = serve(move |mut respond| {
            let head = head(status, "text/html");
            respond.send_response(head, true).unwrap();
        });
        assert_eq!(call(proxy.await).await, (code, counts), "{status}");
    }
}

#[tokio::test]
async fn a_reset_stream_is_read_by_its_reason() {
    for (reason, code, counts) in [
        (Reason::REFUSED_STREAM, Code::Unavailable, [0, 3, 0]),
        (Reason::INTERNAL_ERROR, Code::Internal, [0, 1, 0]),
        (Reason::CANCEL, Code::Cancelled, [0, 0, 1]),
        (
            Reason::ENHANCE_YOUR_CALM,
            Code::ResourceExhausted,
            [0, 0, 1],
        ),
    ] {
        let server = serve(move |mut respond| respond.send_reset(reason));
        assert_eq!(call(server.await).await, (code, counts), "{reason:?}");
    }
}

#[tokio::test]
async fn a_body_that_ends_with_no_status_is_a_failure() {
    const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);
    for messages in [0, 2] {
        let server = serve(move |mut respond| {
            let head = head(200, "application/grpc");
            let mut body = respond.send_response(head, messages == 0).unwrap();
            for left in (0..messages).rev() {
                body.send_data(EMPTY_MESSAGE, left == 0).unwrap();
            }
        });
        assert_eq!(call(server.await).await, (Code::Unknown, [0, 1, 0]));
    }
}

#[tokio::test]
async fn a_connection_lost_before_the_response_is_retried_and_after_it_is_a_failure() {
    let (listener, address) = listen().await;
    let server = tokio::spawn(async move {
        let accept = async || {
            let (socket, _) = listener.accept().await.unwrap();
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let call = connection.accept().await.unwrap().unwrap();
            (connection, call)
        };
        drop(accept().await.0);
        let (mut connection, (_request, mut respond)) = accept().await;
        let _body = respond.send_response(head(200, "application/grpc"), false);
        connection.accept().await;
    });
    let breaker = opens_after(9);
    let (_sender, request) = feed();
    let mut client = Client::guarded(&endpoint(address), &breaker);
    let mut replies = client.open(request).await.unwrap();
    assert_eq!(tally(&breaker), [0, 1, 0]);

    server.abort();
    replies.message().await.unwrap_err();
    assert_eq!(tally(&breaker), [0, 2, 0]);
}

#[tokio::test]
async fn a_call_that_a_closing_server_turns_away_is_retried() {
    const SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];
    /// No stream was processed, and there was no error.
    const GOAWAY: &[u8] = &[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut read = Vec::new();
        while !read.ends_with(b"hello") {
            read.push(socket.read_u8().await.unwrap());
        }
        let frames = [SETTINGS, GOAWAY].concat();
        socket.write_all(&frames).await.unwrap();
        let server = Server::builder().add_service(Echo::default());
        let incoming = TcpIncoming::from(listener);
        server.serve_with_incoming(incoming).await.unwrap();
    });
    let breaker = opens_after(9);
    let mut client = Client::guarded(&endpoint(address), &breaker);
    assert_eq!(client.hello().await.unwrap().get_ref(), "hello");
    assert_ne!(breaker.status().failed, 0);
}

#[tokio::test]
async fn a_call_handed_to_a_connection_that_has_just_closed_was_never_sent() {
    let (socket, _server) = tokio::io::duplex(1024);
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.unwrap();
    let call = sender.send_request(http::Request::new(String::new()));
    drop(connection);
    let error = call.await.unwrap_err();
    let outcome = Classify::<http::Request<()>, http::Response<()>>::error(&Grpc::new(), &error);
    assert!(outcome.is_retryable() && !outcome.was_sent());
}
