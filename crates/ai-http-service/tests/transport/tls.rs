use super::*;

#[tokio::test]
async fn both_http_versions_work_and_reuse_their_connection() {
    for (protocol, reply) in [("http/1.1", "HTTP/1.1 0 false"), ("h2", "HTTP/2.0 0 false")] {
        let (url, pem) = https("127.0.0.1", protocol).await;
        let as_saved = format!("\u{feff}{}\r\n\r\n", pem.replace('\n', "\r\n"));
        let transport = builder().extra_ca_pem(as_saved).build().unwrap();
        for _ in 0..3 {
            assert_eq!(text(&transport, &url).await.unwrap(), reply);
        }
    }
}

#[tokio::test]
async fn an_unknown_issuer_or_another_name_is_refused() {
    let (unknown, _) = https("127.0.0.1", "h2").await;
    let (misnamed, pem) = https("elsewhere.test", "h2").await;
    let transport = builder().extra_ca_pem(pem).build().unwrap();
    for url in [unknown, misnamed] {
        let error = send(&transport, &url).await.unwrap_err();
        assert!(
            error.to_string().contains("invalid peer certificate"),
            "{error}"
        );
        assert!(!error.outcome().was_sent());
    }
}

#[test]
fn settings_that_cannot_work_are_named() {
    let not_der = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (builder, setting) in [
        (builder().extra_ca_pem("not a certificate"), "extra_ca_pem"),
        (builder().extra_ca_pem(not_der), "extra_ca_pem"),
        (builder().max_in_flight(0), "max_in_flight"),
        (builder().read_timeout(Duration::ZERO), "timeouts.read"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test]
async fn the_largest_settings_work() {
    let (url, pem) = https("127.0.0.1", "h2").await;
    let limits = builder().max_in_flight(usize::MAX).max_idle(usize::MAX);
    let timeouts = limits
        .read_timeout(Duration::MAX)
        .write_timeout(Duration::MAX);
    let transport = timeouts.extra_ca_pem(pem).build().unwrap();
    assert_eq!(text(&transport, &url).await.unwrap(), "HTTP/2.0 0 false");
}
