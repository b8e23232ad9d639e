use std::process::Command;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use super::*;

/// `me:p@ss`, as the log has it: in lower case.
const CREDENTIALS: &str = "proxy-authorization: basic bwu6cebzcw==";

async fn tunnel(mut client: impl AsyncRead + AsyncWrite + Unpin, log: Log) {
    let head = read_head(&mut client).await.unwrap();
    log.push(0, &head);
    let mut origin = TcpStream::connect(head.split(' ').nth(1).unwrap())
        .await
        .unwrap();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    let _ = copy_bidirectional(&mut client, &mut origin).await;
}

async fn tunnelling_proxy() -> (String, Log) {
    let log = Log::default();
    let seen = log.clone();
    (
        serve(move |_, stream| tunnel(stream, seen.clone())).await,
        log,
    )
}

fn through(proxy: String) -> TransportBuilder {
    builder().no_proxy("").proxy(proxy)
}

#[tokio::test]
async fn https_is_tunnelled_and_only_the_proxy_sees_its_credentials() {
    let ((url, pem), (proxy, log)) = (https("127.0.0.1", "h2").await, tunnelling_proxy().await);
    let transport = through(format!("http://me:p%40ss@{proxy}"))
        .extra_ca_pem(pem)
        .build()
        .unwrap();
    assert_eq!(
        text(&transport, &format!("{url}/?key=secret"))
            .await
            .unwrap(),
        "HTTP/2.0 0 false"
    );
    let head = &log.heads()[0];
    assert!(head.starts_with(&url.replace("https://", "connect ")));
    assert!(head.contains(CREDENTIALS) && !head.contains("secret"));
}

#[tokio::test]
async fn the_proxy_itself_may_use_tls() {
    let (url, pem) = https("127.0.0.1", "h2").await;
    let ((acceptor, proxy_pem), log) = (acceptor("127.0.0.1", "http/1.1"), Log::default());
    let seen = log.clone();
    let proxy = serve(move |_, stream| {
        let (accepting, seen) = (acceptor.accept(stream), seen.clone());
        async move { tunnel(accepting.await.unwrap(), seen).await }
    });
    let builder = through(format!("https://{}", proxy.await));
    let transport = builder.extra_ca_pem(pem + &proxy_pem).build().unwrap();
    assert_eq!(text(&transport, &url).await.unwrap(), "HTTP/2.0 0 false");
    assert_eq!(log.heads().len(), 1);
}

#[tokio::test]
async fn plain_http_is_forwarded_with_its_whole_url() {
    let ((proxy, log), origin) = (always(OK).await, closed_port().await);
    let transport = through(proxy.replace("//", "//me:p%40ss@"))
        .build()
        .unwrap();
    assert_eq!(
        text(&transport, &format!("http://{origin}/v1"))
            .await
            .unwrap(),
        "ok"
    );
    let head = &log.heads()[0];
    assert!(head.starts_with(&format!("post http://{origin}/v1 ")) && head.contains(CREDENTIALS));
}

#[tokio::test]
async fn a_refused_tunnel_says_why_and_sent_nothing() {
    let (proxy, _) = always(b"HTTP/1.1 407 Who\r\n\r\n").await;
    let url = format!("https://{}", closed_port().await);
    let error = send(&through(proxy).build().unwrap(), &url)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("proxy authorization required"));
    assert!(!error.outcome().was_sent());
}

/// A process cannot safely change its own environment, so this test runs itself in others.
#[tokio::test]
async fn the_environment_is_obeyed() {
    if let Ok(url) = std::env::var("TRANSPORT_TEST_URL") {
        let transport = Transport::builder().build().unwrap();
        assert!(
            text(&transport, &url)
                .await
                .unwrap()
                .starts_with("HTTP/2.0")
        );
        return;
    }
    let (url, pem) = https("127.0.0.1", "h2").await;
    let roots = format!(
        "{}/roots-{}.pem",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    std::fs::write(&roots, pem).unwrap();
    for (variable, no_proxy, tunnels) in [
        ("HTTPS_PROXY", "", 1),
        ("https_proxy", "other.test", 1),
        ("ALL_PROXY", "", 1),
        ("HTTP_PROXY", "", 0),
        ("HTTPS_PROXY", "other.test, 127.0.0.1", 0),
        ("HTTPS_PROXY", "127.0.0.0/8", 0),
        ("HTTPS_PROXY", "*", 0),
    ] {
        let (proxy, log) = tunnelling_proxy().await;
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "proxy::the_environment_is_obeyed"]);
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            child.env_remove(name).env_remove(name.to_lowercase());
        }
        child
            .env_remove("no_proxy")
            .env("NO_PROXY", no_proxy)
            .env(variable, proxy);
        child
            .env("TRANSPORT_TEST_URL", &url)
            .env("SSL_CERT_FILE", &roots);
        let output = tokio::task::spawn_blocking(move || child.output())
            .await
            .unwrap()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
        assert_eq!(
            log.heads().len(),
            tunnels,
            "{variable}, NO_PROXY={no_proxy}"
        );
    }
    std::fs::remove_file(roots).unwrap();
}
