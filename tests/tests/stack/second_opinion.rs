//! A refusal in words that nobody knows.

use serde_json::json;
use tower_ai::ai::ProviderError;
use tower_ai::{ChatRequest, Config, Source, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, story};

fn refusing(status: u16, code: &str) -> MockProvider {
    let body = json!({"error": {"message": "Computer says no.", "code": code}});
    MockProvider::new(Reply::raw(status, body.to_string()))
}

#[tokio::test(start_paused = true)]
async fn an_answer_overrules_it_with_a_warning_and_opens_no_circuit() {
    for status in [400, 422] {
        let (a, b) = (refusing(status, "E17"), MockProvider::new(Reply::echo()));
        let ai = pair(&a, &b).build().unwrap();
        for _ in 0..20 {
            let (reply, stream) = (ai.chat("hi").await.unwrap(), ai.stream("hi").await.unwrap());
            assert_eq!(story(reply.attempts()), "a invalid, b success");
            let warning = format!("a refused the request: HTTP {status} (E17): Computer says no.");
            assert_eq!(
                [reply.warnings(), stream.warnings()],
                [[warning.clone()], [warning]]
            );
        }
        let calls = ai.health().status().provider("a").unwrap().calls;
        assert_eq!((a.calls(), calls.overruled, calls.failed), (40, 40, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_refusal_stands_if_nobody_answers() {
    for b in [
        refusing(400, "second"),
        MockProvider::new(Reply::status(503)),
    ] {
        let a = refusing(400, "first");
        let ai = pair(&a, &b).static_answer("Busy.").build().unwrap();
        let error = ai.chat("hi").await.unwrap_err();
        let code = error.downcast_ref::<ProviderError>().unwrap().code();
        assert_eq!((error.verdict(), code), (Verdict::Invalid, Some("first")));
        assert_eq!((a.calls(), b.calls(), error.attempts().len()), (1, 1, 2));
        assert_eq!(
            ai.health().status().provider("a").unwrap().calls.overruled,
            0
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backups_refusal_during_an_outage_degrades_as_one() {
    let (a, b) = (
        MockProvider::new(Reply::status(503)),
        refusing(400, "second"),
    );
    let ai = pair(&a, &b).static_answer("Busy.").build().unwrap();
    // Long enough for the circuit to open, which is an outage too.
    for _ in 0..12 {
        assert_eq!(ai.chat("hi").await.unwrap().source(), &Source::Static);
    }
    assert_eq!(b.calls(), 12);
}

#[tokio::test]
async fn a_file_sets_it_off_and_gives_a_provider_its_rules() {
    let (a, b) = (refusing(400, "E17"), MockProvider::new(Reply::echo()));
    let servers = [a.listen().await.unwrap(), b.listen().await.unwrap()];
    let [first, second] = servers.each_ref().map(|server| server.url());
    let providers = format!(
        "[[provider]]\nname = 'a'\nbase_url = '{first}'\nmodel = 'm'\nhost_rules = 'mistral'\ndrop_params = ['x_new']\n\
         [[provider]]\nname = 'b'\nbase_url = '{second}'\nmodel = 'm'\napi = 'responses'\n"
    );
    let client = |top: &str| {
        [top, &providers]
            .concat()
            .parse::<Config>()
            .unwrap()
            .build()
            .unwrap()
    };
    let request = ChatRequest::from("hi").field("x_new", 1).field("user", "u");
    let error = client("second_opinion = false\n")
        .chat(request)
        .await
        .unwrap_err();
    assert_eq!((error.verdict(), b.calls()), (Verdict::Invalid, 0));
    assert_eq!(
        a.requests()[0].body,
        json!({"model": "m", "messages": [{"role": "user", "content": "hi"}]})
    );

    assert_eq!(client("").chat("hi").await.unwrap().text(), "hi");
    assert_eq!(b.requests()[0].path, "/v1/responses");
}
