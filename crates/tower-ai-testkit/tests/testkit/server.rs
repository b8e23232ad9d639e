use std::io::ErrorKind;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower_ai_testkit::{MockServer, Reply};

use super::*;

async fn open(server: &MockServer) -> TcpStream {
    let body = streamed(chat("")).to_string();
    let head = format!(
        "POST {CHAT} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}",
        body.len()
    );
    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    stream
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    stream
}

async fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn killing_cuts_connections_and_restarting_keeps_the_port() {
    let mock = MockProvider::new(Reply::text("back"));
    let mut server = mock.push(Reply::hang()).listen().await.unwrap();
    let url = server.url();
    let hanging = open(&server).await;
    mock.wait_until(|status| status.in_flight == 1).await;

    server.kill().await;
    assert_eq!(mock.status().in_flight, 0);
    assert_eq!(rest(hanging).await, "");
    let refused = TcpStream::connect(server.address()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);

    server.restart().await.unwrap();
    assert_eq!(server.url(), url);
    assert!(rest(open(&server).await).await.contains("back"));
}

#[tokio::test]
async fn a_cut_stream_delivers_its_chunks_first_and_a_reset_nothing() {
    let mock = MockProvider::new(Reply::reset());
    let server = mock
        .push(Reply::chunks(["Hel"], Ending::Cut))
        .listen()
        .await
        .unwrap();
    assert!(rest(open(&server).await).await.ends_with("3\r\nHel\r\n"));
    assert_eq!(rest(open(&server).await).await, "");
}

#[tokio::test]
async fn a_caller_who_hangs_up_ends_the_call() {
    let mock = MockProvider::new(Reply::chunks(["Hel"], Ending::Silent));
    let server = mock.listen().await.unwrap();
    let stream = open(&server).await;
    mock.wait_until(|status| status.in_flight == 1).await;
    drop(stream);
    let ended = mock.wait_until(|status| status.in_flight == 0);
    tokio::time::timeout(secs(30), ended).await.unwrap();
}
