//! Answers that are no use, and providers of the user's own.

use std::io;

use serde_json::json;
use tower::service_fn;
use tower_ai::{
    ChatReply, ChatRequest, Client, Error, Price, Provider, Source, ToolCall, Usage, Verdict,
};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, read, secs, story};

fn saying(text: &str) -> MockProvider {
    MockProvider::new(Reply::text(text))
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_does_not_parse_is_failed_over_and_blames_nobody() {
    let (a, b) = (
        saying("Sure! 4 and 2"),
        saying("Here:\n```json\n[4, 2]\n```"),
    );
    let ai = pair(&a, &b).build().unwrap();
    for _ in 0..20 {
        assert_eq!(ai.extract::<Vec<u8>>("hi").await.unwrap(), [4, 2]);
    }
    assert_eq!(
        (a.calls(), ai.breaker("a").unwrap().status().failed),
        (20, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lone_provider_is_asked_again_and_every_answer_is_paid_for() {
    let a = MockProvider::new(Reply::text("long enough").usage(1, 2));
    a.push(Reply::text("short").usage(1, 1));
    let ai = Client::builder()
        .provider(provider("a", &a))
        .build()
        .unwrap();
    let is_long = |reply: &ChatReply| {
        if reply.text().len() > 5 {
            Ok(())
        } else {
            Err("too short")
        }
    };
    let reply = ai.chat_checked("hi", is_long).await.unwrap();
    assert_eq!(story(reply.attempts()), "a transient, a success");
    assert_eq!(reply.report().usage().total_tokens(), 5);
}

#[tokio::test(start_paused = true)]
async fn no_cached_or_static_answer_gets_round_a_check() {
    let a = saying("\"secret\"");
    let ai = Client::builder()
        .provider(provider("a", &a))
        .serve_stale_for(secs(3600));
    let ai = ai.static_answer("1").build().unwrap();
    let shown = ai.extract::<u8>("hi").await.unwrap_err().to_string();
    assert!(
        shown.contains("not the JSON") && !shown.contains("secret"),
        "{shown}"
    );
    a.set(Reply::status(503));
    assert_eq!(ai.chat("hi").await.unwrap().source(), &Source::Static);

    a.set(Reply::text("7"));
    assert_eq!(ai.extract::<u8>("hi").await.unwrap(), 7);
    a.set(Reply::text("seven"));
    assert_eq!(ai.extract::<u8>("hi").await.unwrap(), 7);
    let picky = ai.chat_checked("hi", |_| Err("never")).await.unwrap_err();
    assert!(picky.to_string().contains("cached answer"), "{picky}");
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_is_the_last_resort_before_the_static_answer() {
    let (a, b) = (saying(""), saying("Noon."));
    let ai = pair(&a, &b)
        .serve_stale_for(secs(3600))
        .static_answer("Busy.")
        .build()
        .unwrap();
    assert_eq!(
        story(ai.chat("hi").await.unwrap().attempts()),
        "a unfit, b success"
    );
    assert_eq!(read(&mut ai.stream("hi").await.unwrap()).await.0, "Noon.");

    b.set(Reply::text(""));
    let cached = ai.chat("hi").await.unwrap();
    assert_eq!((cached.text(), cached.source()), ("Noon.", &Source::Cache));

    let (reply, mut stream) = (
        ai.chat("new").await.unwrap(),
        ai.stream("new").await.unwrap(),
    );
    assert_eq!(
        (reply.source().as_str(), &*story(reply.attempts())),
        ("a", "b unfit, a success")
    );
    assert!(reply.warnings()[0].contains("no text") && stream.warnings() == reply.warnings());
    assert!(read(&mut stream).await.1.is_none() && stream.usage().is_some());

    a.set(Reply::status(503));
    b.set(Reply::status(503));
    assert_eq!(ai.chat("new").await.unwrap().source(), &Source::Static);
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_stands_at_the_cap_or_with_no_second_opinion() {
    let capped = json!({"choices": [{"message": {"content": ""}, "finish_reason": "length"}]});
    let (a, b) = (
        MockProvider::new(Reply::raw(200, capped.to_string())),
        saying("Noon."),
    );
    assert!(
        pair(&a, &b)
            .build()
            .unwrap()
            .chat("hi")
            .await
            .unwrap()
            .warnings()
            .is_empty()
    );

    let ai = pair(&a, &b)
        .second_opinion(false)
        .serve_stale_for(secs(3600))
        .build()
        .unwrap();
    a.set(Reply::text(""));
    assert_eq!(
        (ai.chat("hi").await.unwrap().warnings().len(), b.calls()),
        (1, 0)
    );
    a.set(Reply::status(503));
    b.set(Reply::status(503));
    assert!(ai.chat("hi").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn any_service_can_be_a_provider() {
    let own =
        service_fn(
            async |request: ChatRequest| match request.messages().next().unwrap()["content"]
                .as_str()
            {
                Some("down") => Err(Error::wrap(io::Error::other("no"))),
                Some("wrong") => Err(Error::new(Verdict::Invalid, "no")),
                _ => {
                    let reply = ChatReply::from_text("Wait.")
                        .with_tool_call(ToolCall::new("c", "tide", "{}"));
                    Ok(reply.with_usage(Usage::new(1_000_000, 0)))
                }
            },
        );
    let (own, b) = (Provider::from_service("own", own), saying("Noon."));
    let ai = Client::builder().provider(own.price(Price::per_million(2.0, 0.0)));
    let ai = ai.provider(provider("b", &b)).build().unwrap();

    let streamed = ai.stream("hi").await.unwrap().into_reply().await.unwrap();
    for reply in [ai.chat("hi").await.unwrap(), streamed] {
        assert_eq!(
            (reply.source().as_str(), reply.tool_calls()[0].name()),
            ("own", "tide")
        );
        assert_eq!(reply.usage().unwrap().cost, Some(2.0));
    }
    assert_eq!(
        story(ai.chat("down").await.unwrap().attempts()),
        "own transient, own transient, b success"
    );
    assert_eq!(
        ai.chat("wrong").await.unwrap_err().verdict(),
        Verdict::Invalid
    );
    assert_eq!(ai.embed("hi").await.unwrap().source().as_str(), "b");
}
