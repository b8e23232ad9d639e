use ai_http_service::{Api, ChatRequest, Endpoint};
use futures_util::future::join_all;
use http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower_ai_core::{Rejection, Repeat};

use super::*;

fn get(url: &str) -> Request<Full<Bytes>> {
    Request::get(url).body(Full::default()).unwrap()
}

#[tokio::test]
async fn a_place_is_held_until_the_body_ends_or_is_dropped() {
    let (url, log) = always(OK).await;
    let transport = builder()
        .max_in_flight(1)
        .pool_timeout(BRIEF)
        .build()
        .unwrap();
    let mut held = send(&transport, &url).await.unwrap();

    let error = send(&transport, &url).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QueueFull));
    assert_eq!(timeout_of(&error), "timeouts.pool");
    assert_eq!(log.heads().len(), 1);

    held.frame().await.unwrap().unwrap();
    drop(send(&transport, &url).await.unwrap());
    assert_eq!(text(&transport, &url).await.unwrap(), "ok");
}

#[tokio::test]
async fn callers_past_the_limit_wait_their_turn() {
    let (url, _) = always(OK).await;
    let transport = builder()
        .max_in_flight(2)
        .pool_timeout(Duration::MAX)
        .build()
        .unwrap();
    for reply in join_all((0..20).map(|_| text(&transport, &url))).await {
        assert_eq!(reply.unwrap(), "ok");
    }
}

#[tokio::test]
async fn idle_connections_are_kept_up_to_the_limit() {
    for (max_idle, connections) in [(0, [0, 1, 2]), (1, [0, 0, 0])] {
        let (url, log) = always(OK).await;
        let transport = builder().max_idle(max_idle).build().unwrap();
        for _ in 0..3 {
            text(&transport, &url).await.unwrap();
        }
        assert_eq!(log.connections(), connections);
    }
}

#[tokio::test]
async fn a_connection_closed_as_it_is_reused_repeats_only_what_is_safe() {
    let request = |method| Request::builder().method(method);
    for (request, is_safe) in [
        (request(Method::GET), true),
        (request(Method::DELETE), true),
        (request(Method::POST).header("idempotency-key", "7"), true),
        (request(Method::POST).extension(Repeat::Always), true),
        (request(Method::POST), false),
        (request(Method::PATCH), false),
        (request(Method::PUT).extension(Repeat::IfUnsent), false),
    ] {
        let (url, log) = scripted(|_, request| (request == 0).then(|| OK.to_vec())).await;
        let transport = direct();
        text(&transport, &url).await.unwrap();
        let request = request.uri(&url).body(Full::default()).unwrap();
        let result = transport.oneshot(request).await;
        if is_safe {
            assert_eq!(result.unwrap().status(), 200);
            assert_eq!(log.connections(), [0, 0, 1]);
        } else {
            assert_eq!(log.connections(), [0, 0], "{:?}", log.heads());
            assert!(result.unwrap_err().outcome().was_sent());
        }
    }
}

#[tokio::test]
async fn a_chat_call_is_safe() {
    const REPLY: &str = r#"{"choices":[{"message":{"content":"hi"},"finish_reason":"stop"}]}"#;
    let address = serve(|_, mut stream| async move {
        let head = read_head(&mut stream).await.unwrap();
        let length = head
            .lines()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        stream.read_exact(&mut body).await.unwrap();
        let length = REPLY.len();
        let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{REPLY}");
        stream.write_all(reply.as_bytes()).await.unwrap();
        read_head(&mut stream).await;
    });
    let url = format!("http://{}/v1", address.await);
    let endpoint = Endpoint::builder("a", Api::OpenAi, url, "model");
    let endpoint = endpoint.transport(direct()).build().unwrap();
    for _ in 0..4 {
        let reply = endpoint.clone().oneshot(ChatRequest::from("hello")).await;
        assert_eq!(reply.unwrap().text(), "hi");
    }
}

/// An HTTP/2 server that answers `answers` requests on each connection. It then refuses the next
/// one's stream, or else hangs up on it.
async fn http2(answers: usize, refuses: bool) -> (Transport, String) {
    let (acceptor, pem) = acceptor("127.0.0.1", "h2");
    let address = serve(move |_, stream| {
        let accepting = acceptor.accept(stream);
        async move {
            let mut connection = h2::server::handshake(accepting.await.unwrap())
                .await
                .unwrap();
            for _ in 0..answers {
                let (_, mut respond) = connection.accept().await.unwrap().unwrap();
                respond.send_response(Response::new(()), true).unwrap();
            }
            let mut unanswered = connection.accept().await;
            if refuses && let Some(Ok((_, respond))) = &mut unanswered {
                respond.send_reset(h2::Reason::REFUSED_STREAM);
                connection.accept().await;
            }
            drop(connection);
        }
    });
    let url = format!("https://{}", address.await);
    (builder().extra_ca_pem(pem).build().unwrap(), url)
}

#[tokio::test]
async fn an_http2_connection_that_closes_repeats_only_what_is_safe() {
    let (transport, url) = http2(1, false).await;
    text(&transport, &url).await.unwrap();
    transport.oneshot(get(&url)).await.unwrap();

    let (transport, url) = http2(1, false).await;
    text(&transport, &url).await.unwrap();
    let error = send(&transport, &url).await.unwrap_err();
    assert!(error.outcome().was_sent());
}

#[tokio::test]
async fn a_post_whose_stream_was_refused_was_never_sent() {
    let (transport, url) = http2(1, true).await;
    for _ in 0..2 {
        text(&transport, &url).await.unwrap();
    }

    let (transport, url) = http2(0, true).await;
    let error = send(&transport, &url).await.unwrap_err();
    assert!(!error.outcome().was_sent());
}

#[tokio::test]
async fn what_a_new_connection_failed_is_not_repeated() {
    let (url, log) = scripted(|_, _| None).await;
    let error = direct().oneshot(get(&url)).await.unwrap_err();
    assert!(error.verdict() == Verdict::Transient && error.outcome().was_sent());
    assert_eq!(log.connections(), [0]);

    let (url, log) =
        scripted(|connection, request| (connection + request == 0).then(|| OK.to_vec())).await;
    let transport = direct();
    text(&transport, &url).await.unwrap();
    let error = transport.oneshot(get(&url)).await.unwrap_err();
    assert!(error.outcome().was_sent());
    assert_eq!(log.connections(), [0, 0, 1]);
}

#[tokio::test]
async fn a_request_that_the_server_worked_on_is_not_repeated() {
    let address = serve(|_, mut stream| async move {
        read_head(&mut stream).await;
        stream.write_all(OK).await.unwrap();
        read_head(&mut stream).await;
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(10)).await;
        tokio::time::resume();
    });
    let (transport, url) = (direct(), format!("http://{}", address.await));
    text(&transport, &url).await.unwrap();
    let error = transport.oneshot(get(&url)).await.unwrap_err();
    assert!(error.outcome().was_sent());
}

#[tokio::test]
async fn a_body_cut_short_is_an_error() {
    let address = serve(|_, mut stream| async move {
        read_head(&mut stream).await;
        stream.write_all(UNFINISHED).await.unwrap();
    });
    let error = text(&direct(), &format!("http://{}", address.await))
        .await
        .unwrap_err();
    assert_eq!(error.verdict(), Verdict::Transient);
    assert!(error.to_string().contains("cut short"));
}
