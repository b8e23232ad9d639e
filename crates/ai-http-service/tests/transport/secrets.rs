use super::*;

#[tokio::test]
async fn no_error_shows_a_urls_secrets() {
    let (refusing, hanging_up) = (closed_port().await, scripted(|_, _| None).await.0);
    for (url, verdict, sent, says) in [
        (
            format!("http://{refusing}"),
            Verdict::Transient,
            false,
            &*refusing,
        ),
        (hanging_up, Verdict::Transient, true, "no reply from"),
        (
            format!("http://me:secret@{refusing}"),
            Verdict::Invalid,
            false,
            "credentials",
        ),
        (
            format!("ftp://{refusing}"),
            Verdict::Invalid,
            false,
            "must start with",
        ),
        (String::new(), Verdict::Invalid, false, "must start with"),
    ] {
        let error = send(&direct(), &format!("{url}/secret?key=secret"))
            .await
            .unwrap_err();
        assert_eq!(
            (error.verdict(), error.outcome().was_sent()),
            (verdict, sent)
        );
        assert!(error.to_string().contains(says), "{error}");
        assert!(!format!("{error} {error:?}").contains("secret"));
    }
}

#[tokio::test]
async fn nothing_shows_a_proxys_password() {
    let (address, origin) = (closed_port().await, closed_port().await);
    let with = |proxy: String| builder().no_proxy("").proxy(proxy);
    for (scheme, says) in [
        ("http", "the proxy could not be reached"),
        ("socks5", "SOCKS"),
    ] {
        let builder = with(format!("{scheme}://me:secret@{address}"));
        let transport = builder.clone().build().unwrap();
        let error = send(&transport, &format!("https://{origin}"))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
        assert!(!format!("{builder:?} {transport:?} {error} {error:?}").contains("secret"));
    }
    for malformed in [
        "ftp://me:secret@",
        "http://me:secret/x@",
        "http://me:secret x@",
    ] {
        let error = with(format!("{malformed}{address}")).build().unwrap_err();
        assert!(error.setting() == "proxy" && !format!("{error:?}").contains("secret"));
    }
}

#[tokio::test]
async fn a_redirect_is_handed_back_and_not_followed() {
    let (elsewhere, log) = always(OK).await;
    let redirect = format!("HTTP/1.1 307 Go\r\nlocation: {elsewhere}\r\ncontent-length: 0\r\n\r\n");
    let (url, _) = always(redirect.as_bytes()).await;
    assert_eq!(send(&direct(), &url).await.unwrap().status(), 307);
    assert!(log.heads().is_empty());
}
