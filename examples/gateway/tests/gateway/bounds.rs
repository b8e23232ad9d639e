//! Callers who are many, large or slow.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

const IMPATIENT: [&str; 2] = ["--caller-timeout-seconds", "1"];

/// A connection that has sent `text`, and takes little that it does not read.
async fn having_sent(gateway: &Gateway, text: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut socket = socket
        .connect(gateway.address.parse().unwrap())
        .await
        .unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

fn head(length: usize) -> String {
    let headers = format!("host: x\r\ncontent-type: application/json\r\ncontent-length: {length}");
    format!("POST {CHAT} HTTP/1.1\r\n{headers}\r\n\r\n")
}

async fn all_until_closed(mut socket: TcpStream) -> String {
    let mut text = String::new();
    timeout(PATIENCE, socket.read_to_string(&mut text))
        .await
        .unwrap()
        .unwrap();
    text
}

#[tokio::test]
async fn a_caller_who_stops_sending_is_cut_off() {
    let (_, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "", "", &IMPATIENT).await;
    let silent = having_sent(&gateway, "").await;
    let in_head = having_sent(&gateway, "POST /v1/chat").await;
    let in_body = having_sent(&gateway, &(head(100) + "{")).await;
    assert_eq!(
        all_until_closed(silent).await + &all_until_closed(in_head).await,
        ""
    );
    assert!(all_until_closed(in_body).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn a_caller_who_stops_reading_gives_up_its_place_at_the_provider() {
    let text = "x".repeat(1 << 16);
    let event = format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{text}\"}}}}]}}\n\n");
    let reply = Reply::chunks(vec![axum::body::Bytes::from(event); 200], Ending::Silent);
    let (mock, server) = mock(reply).await;
    let gateway = Gateway::over(&server, "", "timeouts = { idle = '1h' }", &IMPATIENT).await;
    let body = ask("hi", true).to_string();
    let mut socket = having_sent(&gateway, &(head(body.len()) + &body)).await;
    let mut start = [0; 12];
    socket.read_exact(&mut start).await.unwrap();
    assert_eq!(&start, b"HTTP/1.1 200");
    until("it is closed", async || mock.status().in_flight == 0).await;
}

#[tokio::test]
async fn a_slow_provider_is_not_a_slow_caller() {
    let (_, server) = mock(Reply::echo().delay(std::time::Duration::from_millis(1500))).await;
    let gateway = Gateway::over(&server, "", "", &IMPATIENT).await;
    assert_eq!(
        answer(gateway.chat(&ask("hi", false)).await).await,
        ["a", "hi"]
    );
}

#[tokio::test]
async fn a_connection_over_the_limit_waits_for_a_place() {
    let (_, server) = mock(Reply::echo()).await;
    let args = [&IMPATIENT[..], &["--max-connections", "1"]].concat();
    let gateway = Gateway::over(&server, "", "", &args).await;
    let first = having_sent(&gateway, "").await;
    assert_eq!(
        answer(gateway.chat(&ask("hi", false)).await).await,
        ["a", "hi"]
    );
    let was_closed = first
        .into_std()
        .unwrap()
        .peek(&mut [0])
        .is_ok_and(|read| read == 0);
    assert!(
        was_closed,
        "the second was served only after the first was cut off"
    );
}

#[tokio::test]
async fn bodies_share_one_allowance_until_their_answers_begin() {
    let (mock, server) = mock(Reply::echo()).await;
    let args = ["--max-body-bytes", "1000", "--max-buffered-bytes", "1500"];
    let gateway = Gateway::over(&server, "", "", &args).await;
    let large = ask(&"x".repeat(800), false);
    mock.push(Reply::hang());
    let body = large.to_string();
    let holder = having_sent(&gateway, &(head(body.len()) + &body)).await;
    until("it is sent on", async || mock.calls() == 1).await;

    let response = gateway.chat(&large).await;
    assert_eq!(header(&response, "retry-after"), Some("1"));
    refusal(response, 503).await;
    assert_eq!(gateway.chat(&ask("small", false)).await.status(), 200);

    drop(holder);
    until("there is room", async || {
        gateway.chat(&large).await.status() == 200
    })
    .await;
}
