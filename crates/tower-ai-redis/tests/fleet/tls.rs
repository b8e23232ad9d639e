use std::process::Command;
use std::time::Duration;

use tower_ai_redis::{Fleet, WhenDown};

use crate::support::{Server, drain, free_port, hourly};

const CHILD_URL: &str = "TOWER_AI_TEST_TLS_URL";

async fn calls_granted(url: &str) -> u64 {
    let builder = Fleet::builder(url).timeout(Duration::from_secs(10));
    let fleet = builder.when_down(WhenDown::Reject).build().unwrap();
    drain(&fleet.store("api"), &hourly(3), 0).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn only_a_server_with_a_trusted_certificate_is_used() {
    if let Ok(url) = std::env::var(CHILD_URL) {
        return assert_eq!(calls_granted(&url).await, 3);
    }
    let directory = tempfile::TempDir::new().unwrap();
    let write = |name: &str, pem: String| {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = write("certificate.pem", made.cert.pem());
    let key = write("key.pem", made.signing_key.serialize_pem());
    let port = free_port().to_string();
    let options = [
        ["--tls-port", &port],
        ["--tls-cert-file", &certificate],
        ["--tls-key-file", &key],
        ["--tls-auth-clients", "no"],
    ];
    let server = Server::new(options.as_flattened()).await;
    // It answers only once all of its ports are open.
    server.query::<()>(&["PING"]);
    let url = format!("rediss://127.0.0.1:{port}");
    assert_eq!(calls_granted(&url).await, 0);

    // The roots are named by the environment, so the one who trusts it is another process.
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["only_a_server_with_a_trusted", "--ignored"])
        .env(CHILD_URL, url)
        .env("SSL_CERT_FILE", certificate)
        .output()
        .unwrap();
    assert!(child.status.success(), "{child:?}");
    assert_eq!(server.spent("requests"), 3.0);
}
