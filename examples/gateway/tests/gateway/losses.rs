//! Kills, a log that cannot be written, and a limit on memory.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

/// A dollar for each call of a thousand tokens.
const PRICE: &str = "price = { input = 0, output = 1000 }\nmax_output_tokens = 1000\n";

fn budget(dollars: u32, folder: &tempfile::TempDir) -> String {
    let file = folder.path().join("spend");
    format!(
        "{NO_RETRY}spend_file = {file:?}\ndefault_tenant.budget = {{ dollars = {dollars}, per = 'month' }}"
    )
}

#[tokio::test]
#[ignore = "takes 40 s"]
async fn twenty_kills_under_load_lose_only_the_last_second_of_each() {
    const CALLERS: usize = 4;
    let (folder, reply) = (tempfile::tempdir().unwrap(), Reply::echo().usage(0, 1000));
    let (mock, server) = mock(reply.delay(Duration::from_millis(100))).await;
    let (top, mut excused, mut refused) = (budget(500, &folder), 0, 0);
    for round in 0..20 {
        let mut gateway = Gateway::over(&server, &top, PRICE, &[]).await;
        let call = async || {
            while gateway.chat(&ask("hi", false)).await.status() == 200 {}
        };
        let lifetime = async {
            sleep(Duration::from_millis(700 + 53 * round)).await;
            let before = mock.calls();
            sleep(Duration::from_secs(1)).await;
            mock.calls() - before + CALLERS
        };
        tokio::select! {
            _ = join_all([(); CALLERS].map(|()| call())) => refused += 1,
            lately = lifetime => excused += lately,
        }
        gateway.signal(Signal::KILL);
        gateway.exit_code().await;
    }
    println!("{} calls, of which {excused} were excused", mock.calls());
    assert!(refused > 0, "the budget was never spent");
    assert!((500..=500 + excused + 20 * CALLERS).contains(&mock.calls()));
}

#[tokio::test]
async fn a_stream_that_the_drain_cuts_is_charged_and_a_second_gateway_is_refused() {
    let reply = Reply::text("Half of it").break_after(1, Ending::Silent);
    let ((_, server), folder) = (mock(reply).await, tempfile::tempdir().unwrap());
    let (top, price) = (
        budget(1, &folder),
        "price = { input = 0, output = 1000000 }",
    );
    let mut gateway = Gateway::over(&server, &top, price, &["--drain-seconds", "0"]).await;
    let mut request = ask("hi", true);
    request["max_tokens"] = 5.into();
    let stream = gateway.chat(&request).await;
    assert_eq!(stream.status(), 200);

    let config = [&top, &*provider("a", &server.url()), price].concat();
    let (mut second, _file) = command(&config, "127.0.0.1:0");
    let second = second.output().await.unwrap();
    assert_eq!(second.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&second.stderr).contains("Redis"));

    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code().await, Some(1));
    let log = gateway.log();
    assert!(log.find("dropped").unwrap() < log.find("cut off").unwrap());
    let gateway = Gateway::over(&server, &top, price, &[]).await;
    assert_eq!(gateway.chat(&request).await.status(), 429);
}

#[tokio::test]
async fn a_log_that_cannot_be_written_stops_no_request_reload_or_exit() {
    let (_, server) = mock(Reply::echo()).await;
    let (unread, to_unread) = std::io::pipe().unwrap();
    let to_closed = std::io::pipe().unwrap().1;
    let full = File::options().write(true).open("/dev/full");
    let logs = [to_unread.into(), to_closed.into()].into_iter();
    for log in logs.chain(full.map(Stdio::from)) {
        let mut gateway = Gateway::logging_to(log, &provider("a", &server.url()), &[]).await;
        // Far more than a pipe holds.
        let tags = (0..16).map(|n| format!("{n}={}", "x".repeat(250)));
        let tags = Vec::from_iter(tags).join(",");
        for _ in 0..50 {
            let request = gateway.post(CHAT).header("x-ai-tags", &tags);
            assert_eq!(send(request.json(&ask("hi", false))).await.status(), 200);
        }
        for name in ["b", "c"] {
            gateway.rewrite(&provider(name, &server.url()));
            let source = async || answer(gateway.chat(&ask("hi", false)).await).await;
            until("it reloads", async || source().await[0] == name).await;
        }
        gateway.signal(Signal::TERM);
        assert_eq!(gateway.exit_code().await, Some(0));
    }
    drop(unread);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "takes a minute"]
async fn any_mix_of_bodies_fits_in_a_gigabyte() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let many = |item: &str, count| vec![item; count].join(",");
    let chat = |messages: String| (CHAT, format!(r#"{{"messages":[{messages}]}}"#));
    let text = |bytes| format!(r#"{{"role":"user","content":"{}"}}"#, "x".repeat(bytes));
    let kinds = [
        (24, chat(many(&text(1), 49_000))),
        (8, chat(text(15 << 20))),
        (100, chat(many(&text(1100), 900))),
        (
            4,
            (
                EMBEDDINGS,
                format!(r#"{{"input":[{}]}}"#, many("[0]", 240_000)),
            ),
        ),
    ];
    // It takes connections, and reads nothing.
    let deaf = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", deaf.local_addr().unwrap());
    let config = format!(
        "{NO_RETRY}deadline = '10s'{}breaker.failures = 999",
        provider("a", &url)
    );
    let gateway = Gateway::start(&config, &[]).await;
    let (current, maximum) = (Some(1_000_000_000), Some(1_000_000_000));
    let id = Pid::from_raw(gateway.id().try_into().unwrap());
    prlimit(id, Resource::Data, Rlimit { current, maximum }).unwrap();

    for mix in [&kinds[1..2], &kinds[..]] {
        let start = Instant::now();
        let requests = mix.iter().flat_map(|(count, (path, body))| {
            let body = axum::body::Bytes::from(body.clone());
            std::iter::repeat_n((*path, body), *count)
        });
        // A refusal that comes while the body is still being sent may be seen as a reset.
        join_all(requests.map(|(path, body)| gateway.post(path).body(body).send())).await;
        assert_eq!(send(gateway.get("/v1/models")).await.status(), 200);
        let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.id())).unwrap();
        let peaks = status
            .lines()
            .filter(|it| it.starts_with("VmHWM") || it.starts_with("VmPeak"));
        println!("{:?} after {:?}", Vec::from_iter(peaks), start.elapsed());
    }
}
