//! More streams at once than an HTTP/2 server allows on one connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::try_join_all;

use super::*;

/// A server whose replies never end, and its count of connections.
async fn streaming(allowed: u32) -> (Transport, String, Arc<AtomicUsize>) {
    let ((acceptor, pem), connections) =
        (acceptor("127.0.0.1", "h2"), Arc::<AtomicUsize>::default());
    let counted = Arc::clone(&connections);
    let address = serve(move |_, stream| {
        let (accepting, counted) = (acceptor.accept(stream), Arc::clone(&counted));
        async move {
            let mut settings = h2::server::Builder::new();
            let handshake = settings.max_concurrent_streams(allowed);
            let Ok(secured) = accepting.await else { return };
            let Ok(mut connection) = handshake.handshake::<_, Bytes>(secured).await else {
                return;
            };
            let mut bodies = Vec::new();
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                counted.fetch_add(bodies.is_empty().into(), Relaxed);
                bodies.push(respond.send_response(Response::new(()), false));
            }
        }
    });
    let transport = builder().extra_ca_pem(pem).max_in_flight(10_000).build();
    (
        transport.unwrap(),
        format!("https://{}", address.await),
        connections,
    )
}

#[tokio::test]
async fn as_many_connections_are_opened_as_the_streams_need() {
    for (allowed, streams, needed) in [(100, 2000, 20), (7, 50, 8), (250, 200, 1)] {
        let (transport, url, connections) = streaming(allowed).await;
        let all_open = try_join_all((0..streams).map(|_| send(&transport, &url)));
        // A stream that waits for another to end would wait for ever.
        let _open = tokio::time::timeout(Duration::from_secs(60), all_open)
            .await
            .unwrap()
            .unwrap();
        assert_eq!(connections.load(Relaxed), needed);
    }
}

#[tokio::test]
async fn a_stream_that_has_ended_makes_room_on_its_connection() {
    let (transport, url, connections) = streaming(2).await;
    for _ in 0..10 {
        drop(send(&transport, &url).await.unwrap());
    }
    assert_eq!(connections.load(Relaxed), 1);
}
