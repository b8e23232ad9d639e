//! Prompts that are too long, or that a filter refuses.

use serde_json::json;
use tower_ai::{ContentFiltered, Error, PromptTooLong, Source, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{refusal, two};

fn coded(code: &str) -> Reply {
    Reply::raw(
        400,
        json!({"error": {"message": "No.", "code": code}}).to_string(),
    )
}

fn kind(error: &Error) -> [bool; 2] {
    [
        error.downcast_ref::<PromptTooLong>().is_some(),
        error.downcast_ref::<ContentFiltered>().is_some(),
    ]
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_a_typed_error_and_no_static_answer_even_with_the_backup_down() {
    let stopped =
        json!({"choices": [{"message": {"content": ""}, "finish_reason": "content_filter"}]});
    let blocked = json!({"promptFeedback": {"blockReason": "SAFETY"}});
    let (too_long, filtered) = ([true, false], [false, true]);
    for (first, expected) in [
        (coded("context_length_exceeded"), too_long),
        (
            refusal(400, "prompt is too long: 250000 tokens > 200000"),
            too_long,
        ),
        (Reply::status(413), too_long),
        (coded("content_filter"), filtered),
        (
            refusal(400, "This was refused by our safety system."),
            filtered,
        ),
        (Reply::raw(200, stopped.to_string()), filtered),
        (Reply::raw(200, blocked.to_string()), filtered),
    ] {
        for second in [first.clone(), Reply::status(503), Reply::status(401)] {
            let (a, b) = (MockProvider::new(first.clone()), MockProvider::new(second));
            let ai = two(&a, &b).static_answer("Busy.").build().unwrap();
            for error in [
                ai.chat("hi").await.unwrap_err(),
                ai.stream("hi").await.unwrap_err(),
            ] {
                assert_eq!(
                    (error.verdict(), kind(&error)),
                    (Verdict::Unfit, expected),
                    "{error}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn other_refusals_and_a_backup_s_during_an_outage_still_get_the_static_answer() {
    for (first, second) in [
        (
            coded("unsupported_parameter"),
            coded("unsupported_parameter"),
        ),
        (Reply::status(503), coded("context_length_exceeded")),
    ] {
        let ai = two(&MockProvider::new(first), &MockProvider::new(second));
        let reply = ai.static_answer("Busy.").build().unwrap().chat("hi").await;
        assert_eq!(reply.unwrap().source(), &Source::Static);
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_is_overruled_only_with_second_opinions_and_a_warning() {
    let (a, b) = (
        MockProvider::new(coded("content_filter")),
        MockProvider::new(Reply::echo()),
    );
    let strict = two(&a, &b)
        .second_opinion(false)
        .static_answer("Busy.")
        .build()
        .unwrap();
    let error = strict.chat("hi").await.unwrap_err();
    assert_eq!((kind(&error), b.calls()), ([false, true], 0));

    let reply = two(&a, &b).build().unwrap().chat("hi").await.unwrap();
    assert!(reply.warnings()[0].starts_with("a's content filter refused"));

    a.set(coded("context_length_exceeded"));
    assert!(strict.chat("hi").await.unwrap().warnings().is_empty());
}
