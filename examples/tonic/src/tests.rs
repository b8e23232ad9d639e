use super::*;

#[tokio::test]
async fn calls_move_down_the_backends_and_follow_the_new_file() {
    let mut out = Vec::new();
    run(&mut out).await.unwrap();

    let out = String::from_utf8(out).unwrap();
    let (story, metrics) = out.split_once("\n\n").unwrap();
    assert_eq!(
        Vec::from_iter(story.lines()),
        [
            "healthy                   a success",
            "a's quota is spent        a throttled, b success",
            "a and b are gone          a transient, b transient, c success",
            "two failures are enough   a transient, b transient, c success",
            "their circuits are open   a rejected, b rejected, c success",
            "all are gone              Unavailable",
        ]
    );
    for line in [
        r#"chain_calls_total{name="health",member="c",result="answered"} 3"#,
        r#"chain_events_total{name="health",event="fell_back"} 4"#,
        r#"breaker_state{name="a"} 2"#,
        r#"limiter_calls_total{name="a",result="rejected"} 1"#,
        r#"retry_requests_total{name="health"} 6"#,
    ] {
        assert!(
            metrics.contains(&format!("\ntower_ai_{line}\n")),
            "{line} in {metrics}"
        );
    }
}

#[tokio::test]
async fn the_peer_fails_over_too() {
    let servers = ["x", "y", "z"].map(|name| Server::start(name, Quota::per_second(100)).unwrap());
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/client.toml").as_ref();
    let channels = servers.iter().map(|it| (it.name, it.channel.clone()));
    let backends = peer::Backends::new(channels.collect(), file).unwrap();
    for server in servers {
        backends.check(HealthCheckRequest::default()).await.unwrap();
        server.stop().await.unwrap();
        backends.load(file).unwrap();
    }
    let status = backends.check(HealthCheckRequest::default()).await;
    assert_eq!(status.unwrap_err().code(), tonic::Code::Unavailable);
}
