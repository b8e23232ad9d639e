use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tower_ai_core::Rejection;

use super::*;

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
async fn a_connection_closed_as_it_is_reused_costs_nothing() {
    let (url, log) = scripted(|_, request| (request == 0).then(|| OK.to_vec())).await;
    let transport = direct();
    for _ in 0..2 {
        assert_eq!(text(&transport, &url).await.unwrap(), "ok");
    }
    assert_eq!(log.connections(), [0, 0, 1]);
}

#[tokio::test]
async fn so_does_an_http2_connection() {
    let (acceptor, pem) = acceptor("127.0.0.1", "h2");
    let address = serve(move |_, stream| {
        let accepting = acceptor.accept(stream);
        async move {
            let mut connection = h2::server::handshake(accepting.await.unwrap())
                .await
                .unwrap();
            let (_, mut respond) = connection.accept().await.unwrap().unwrap();
            respond.send_response(Response::new(()), true).unwrap();
            let _unanswered = connection.accept().await;
            drop(connection);
        }
    });
    let url = format!("https://{}", address.await);
    let transport = builder().extra_ca_pem(pem).build().unwrap();
    for _ in 0..2 {
        assert_eq!(text(&transport, &url).await.unwrap(), "");
    }
}

#[tokio::test]
async fn what_a_new_connection_failed_is_not_repeated() {
    let (url, log) = scripted(|_, _| None).await;
    let error = send(&direct(), &url).await.unwrap_err();
    assert!(error.verdict() == Verdict::Transient && error.outcome().was_sent());
    assert_eq!(log.connections(), [0]);

    let (url, log) =
        scripted(|connection, request| (connection + request == 0).then(|| OK.to_vec())).await;
    let transport = direct();
    text(&transport, &url).await.unwrap();
    assert!(
        send(&transport, &url)
            .await
            .unwrap_err()
            .outcome()
            .was_sent()
    );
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
    assert!(
        send(&transport, &url)
            .await
            .unwrap_err()
            .outcome()
            .was_sent()
    );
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
