use std::sync::{Mutex, mpsc};

use rustix::process::Signal;
use tokio::net::{TcpListener, TcpStream};
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

#[tokio::test]
async fn a_bad_start_exits_with_2_and_says_why() {
    let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let taken = &taken.local_addr().unwrap().to_string();
    let good = &provider("a", &format!("http://{taken}/v1"));
    let (any, misnamed) = ("127.0.0.1:0", good.replace("'a'", r#""a\nb""#));
    for (config, listen, args, reason) in [
        (good.as_str(), taken.as_str(), &[][..], taken.as_str()),
        ("retires = 3", any, &[], "retires"),
        (&misnamed, any, &[], "header"),
        (good, any, &["--token-env", "UNSET"], "UNSET"),
        (good, any, &["--token-env", "BLANK"], "BLANK"),
        (good, any, &["--redis", "not a url"], "redis"),
    ] {
        let (mut command, _file) = command(config, listen);
        let output = tokio::time::timeout(PATIENCE, command.args(args).output());
        let output = output.await.expect(reason).unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_stops_new_connections_and_lets_a_request_finish() {
    for (signal, stream) in [(Signal::TERM, true), (Signal::INT, false)] {
        let (release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        let (mock, server) = mock(Reply::from_fn(move |_| {
            tokio::task::block_in_place(|| _ = released.lock().unwrap().recv());
            Reply::echo()
        }))
        .await;
        let mut gateway = Gateway::over(&server, "", "", &["--drain-seconds", "600"]).await;
        let _idle = TcpStream::connect(&gateway.address).await.unwrap();
        let call = tokio::spawn(send(gateway.post(CHAT).json(&ask("one two", stream))));
        mock.wait_until(|status| status.in_flight == 1).await;

        gateway.signal(signal);
        let is_closed = async || TcpStream::connect(&gateway.address).await.is_err();
        until("the port closes", is_closed).await;
        drop(release);
        assert_eq!(answer(call.await.unwrap()).await, ["a", "one two"]);
        assert_eq!(gateway.exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_cut_and_the_exit_says_so() {
    let (_, server) = mock(Reply::echo().break_after(1, Ending::Silent)).await;
    let mut gateway = Gateway::over(&server, "", "", &["--drain-seconds", "0"]).await;
    let response = gateway.chat(&ask("one two", true)).await;

    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code().await, Some(1));
    // If the provider's connection is closed first, there is just time to send an error event.
    if let Ok(events) = response.text().await {
        assert!(events.contains(r#""error""#) && !events.contains("[DONE]"));
    }
    assert!(gateway.log().contains("--drain-seconds"));
}
