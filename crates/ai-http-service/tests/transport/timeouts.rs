use super::*;

#[tokio::test]
async fn a_handshake_that_hangs_is_a_connect_timeout() {
    let transport = builder()
        .connect_timeout(BRIEF * 2)
        .read_timeout(BRIEF / 5)
        .build()
        .unwrap();
    let error = send(&transport, &format!("https://{}", deaf().await))
        .await
        .unwrap_err();
    assert_eq!(timeout_of(&error), "timeouts.connect");
    assert_eq!(error.verdict(), Verdict::Transient);
    assert!(!error.outcome().was_sent());
}

#[tokio::test]
async fn a_server_that_takes_no_more_is_a_write_timeout() {
    let url = format!("http://{}", deaf().await);
    let writing = builder().write_timeout(BRIEF * 4);
    for builder in [writing.clone(), writing.read_timeout(BRIEF)] {
        let huge = vec![0; 64 << 20].into();
        let error = post(&builder.build().unwrap(), &url, huge)
            .await
            .unwrap_err();
        assert_eq!(timeout_of(&error), "timeouts.write");
        assert!(error.outcome().was_sent());
    }
}

#[tokio::test]
async fn silence_before_or_within_a_reply_is_a_read_timeout() {
    let transport = builder().read_timeout(BRIEF).build().unwrap();
    for url in [
        format!("http://{}", deaf().await),
        always(UNFINISHED).await.0,
    ] {
        let error = text(&transport, &url).await.unwrap_err();
        assert_eq!(timeout_of(&error), "timeouts.read");
        assert!(error.to_string().contains("raise `timeouts.read`"));
    }
}

#[tokio::test]
async fn time_in_which_the_caller_is_not_reading_does_not_count() {
    let limit = Duration::from_secs(60);
    let transport = builder().read_timeout(limit).build().unwrap();
    let mut body = send(&transport, &always(UNFINISHED).await.0)
        .await
        .unwrap()
        .into_body();
    body.frame().await.unwrap().unwrap();

    tokio::time::pause();
    tokio::time::advance(limit * 10).await;
    let back = tokio::time::Instant::now();
    let error = body.frame().await.unwrap().unwrap_err();
    assert_eq!(timeout_of(&error), "timeouts.read");
    assert!(back.elapsed() >= limit);
}

#[tokio::test]
async fn by_default_a_model_may_think_as_long_as_it_likes() {
    let mut body = send(&direct(), &always(UNFINISHED).await.0)
        .await
        .unwrap()
        .into_body();
    body.frame().await.unwrap().unwrap();
    tokio::time::pause();
    let a_day = Duration::from_secs(86_400);
    assert!(tokio::time::timeout(a_day, body.frame()).await.is_err());
}
