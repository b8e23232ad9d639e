//! Runs Chromium on pages served from loopback.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::response::Html;
use serde_json::Value;
use tokio::task::spawn_blocking;

/// A page, or the status to answer with in its place.
pub(crate) type Served<'a> = Result<&'a str, u16>;

/// Serves `pages`, one a request with the last repeated, and runs Chromium there.
pub(crate) async fn chromium(pages: &[Served<'_>], args: &[&str]) -> String {
    let pages: VecDeque<_> = pages.iter().map(|page| page.map(String::from)).collect();
    let pages = Arc::new(Mutex::new(pages));
    let next = move || async move {
        let mut pages = pages.lock().unwrap();
        let page = if pages.len() > 1 {
            pages.pop_front()
        } else {
            pages.front().cloned()
        };
        page.unwrap()
            .map(Html)
            .map_err(|status| StatusCode::from_u16(status).unwrap())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = axum::Router::new().route("/", axum::routing::get(next));
    let server = tokio::spawn(axum::serve(listener, app).into_future());

    let profile =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chromium-{}", address.port()));
    let is_root = Command::new("id")
        .arg("-u")
        .output()
        .is_ok_and(|id| id.stdout == b"0\n");
    let mut command = Command::new("chromium");
    command
        .args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--hide-scrollbars",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.display()))
        .args(args)
        .arg(format!("http://{address}/"));
    let output = spawn_blocking(move || command.output())
        .await
        .unwrap()
        .expect("chromium is on PATH");
    server.abort();
    std::fs::remove_dir_all(profile).ok();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The DOM after the page has had time to refresh itself through all of `pages`.
pub(crate) async fn dom(pages: &[Served<'_>]) -> String {
    chromium(pages, &["--virtual-time-budget=4500", "--dump-dom"]).await
}

/// `page`, with a script that runs `at_first`, and after 3.5 s writes the value of `at_last` out.
pub(crate) fn probed(page: &str, at_first: &str, at_last: &str) -> String {
    let script = format!(
        "<script>const $ = (it) => document.querySelector(it); {at_first};
        setTimeout(() => top.document.body.dataset.seen = JSON.stringify({at_last}), 3500)
        </script></body>"
    );
    page.replace("</body>", &script)
}

pub(crate) async fn seen(pages: &[Served<'_>]) -> Value {
    let dom = dom(pages).await;
    let (_, seen) = dom.split_once(r#"data-seen=""#).expect(&dom);
    let seen = seen.split_once('"').unwrap().0;
    serde_json::from_str(&seen.replace("&quot;", "\"")).unwrap()
}
