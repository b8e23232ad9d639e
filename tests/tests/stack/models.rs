//! Named models, shared accounts, and requests that only some providers may see.

use std::time::Duration;

use futures_util::future::join_all;
use tower_ai::breaker::State;
use tower_ai::{
    Account, Api, ChatRequest, Client, ClientBuilder, Config, EmbeddingRequest, Provider,
    Rejection, UnknownModel, Verdict,
};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, secs, story};

fn hello() -> ChatRequest {
    ChatRequest::from("hello")
}

fn echoes<const N: usize>() -> [MockProvider; N] {
    std::array::from_fn(|_| MockProvider::new(Reply::echo()))
}

/// `a` and `b`, which run `m-a` and `m-b` on one account.
fn on_one_account(mock: &MockProvider, per_minute: u64) -> ClientBuilder {
    let account = Account::new("org", Api::OpenAi, "http://127.0.0.1/v1")
        .key("the-key")
        .header("x-team", "red")
        .requests_per_minute(per_minute)
        .http_service(mock.clone());
    Client::builder()
        .account(account)
        .provider(Provider::on_account("a", "org", "m-a"))
        .provider(Provider::on_account("b", "org", "m-b").header("x-beta", "on"))
        .model("fast", ["a", "b"])
        .model("smart", ["b"])
}

#[tokio::test(start_paused = true)]
async fn each_model_has_its_own_chain_and_the_first_is_the_default() {
    let [a, b, c] = echoes();
    let ai = pair(&a, &b)
        .provider(provider("c", &c))
        .model("fast", ["c", "a"])
        .model("smart", ["b", "c"])
        .build()
        .unwrap();
    assert_eq!(ai.models(), ["fast", "smart", "a", "b", "c"]);
    assert_eq!(ai.chat("hi").await.unwrap().source().as_str(), "c");
    let stream = ai.stream(hello().model("smart")).await.unwrap();
    assert_eq!(stream.source().as_str(), "b");

    b.set(Reply::status(503));
    let reply = ai.chat(hello().model("smart")).await.unwrap();
    assert_eq!(story(reply.attempts()), "b transient, c success");
    let before = c.calls();
    ai.chat(hello().model("b")).await.unwrap_err();
    assert_eq!(
        (a.calls(), c.calls()),
        (0, before),
        "a provider stands alone"
    );

    for name in ["Fast", "model-a", ""] {
        let error = ai.chat(hello().model(name)).await.unwrap_err();
        assert!(error.downcast_ref::<UnknownModel>().is_some(), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_models_a_name_only_says_whom_to_ask_first() {
    let [a, b] = echoes();
    let ai = pair(&a, &b).build().unwrap();
    for (name, source) in [("b", "b"), ("model-b", "b"), ("anything", "a")] {
        let reply = ai.chat(hello().model(name)).await.unwrap();
        assert_eq!(reply.source().as_str(), source, "{name}");
    }
    b.set(Reply::status(503));
    let reply = ai.chat(hello().model("model-b")).await.unwrap();
    assert_eq!(
        story(reply.attempts()),
        "b transient, b transient, a success"
    );
}

#[tokio::test(start_paused = true)]
async fn an_embedding_models_name_selects_its_space() {
    let [a, b, c] = echoes();
    let plain = Client::builder()
        .provider(provider("a", &a).embedding_model("e1"))
        .provider(provider("b", &b).embedding_model("e2"))
        .provider(provider("c", &c));
    let named = plain.clone().model("fast", ["c", "b"]);
    let (plain, named) = (plain.build().unwrap(), named.build().unwrap());
    let embed = async |ai: &Client, name| {
        let reply = ai.embed(EmbeddingRequest::from("x").model(name)).await;
        reply.map(|it| it.source().to_string()).ok()
    };
    for (name, without_models, with_models) in [
        ("e1", "a", Some("a")),
        ("e2", "b", Some("b")),
        ("b", "b", Some("b")),
        ("fast", "a", Some("b")),
        ("c", "a", None),
        ("e3", "a", None),
    ] {
        assert_eq!(embed(&plain, name).await.unwrap(), without_models, "{name}");
        assert_eq!(embed(&named, name).await.as_deref(), with_models, "{name}");
    }
    b.set(Reply::status(503));
    assert_eq!(embed(&named, "e2").await, None);
    assert_eq!(named.models(), ["fast", "a", "b", "c", "e1", "e2"]);
}

#[tokio::test(start_paused = true)]
async fn providers_on_one_account_share_its_key_and_quota() {
    let mock = MockProvider::builder(Reply::echo()).requests_per_minute(10);
    let mock = mock.build().unwrap();
    let ai = on_one_account(&mock, 10)
        .deadline(secs(600))
        .build()
        .unwrap();
    let asks = ["fast", "smart"].repeat(15);
    let replies = join_all(asks.iter().map(|it| ai.chat(hello().model(*it)))).await;
    assert!(replies.iter().all(Result::is_ok));
    assert_eq!((mock.calls(), mock.status().throttled), (30, 0));
    for call in mock.requests() {
        assert_eq!(call.header("authorization"), Some("Bearer the-key"));
        assert_eq!(call.header("x-team"), Some("red"));
        assert_eq!(call.header("x-beta").is_some(), call.body["model"] == "m-b");
    }
}

#[tokio::test(start_paused = true)]
async fn they_keep_their_own_circuits_and_pauses() {
    for (trouble, state) in [
        (Reply::status(503), State::Open),
        (Reply::throttled(secs(50)), State::Closed),
    ] {
        let mock = MockProvider::new(Reply::from_fn(move |call| {
            match call.body["model"] == "m-a" {
                true => trouble.clone(),
                false => Reply::echo(),
            }
        }));
        let ai = on_one_account(&mock, 1000).build().unwrap();
        let start = tokio::time::Instant::now();
        for _ in 0..8 {
            assert_eq!(ai.chat("hi").await.unwrap().source().as_str(), "b");
        }
        assert!(start.elapsed() < secs(10));
        assert_eq!(ai.breaker("a").unwrap().state(), state);
        assert_eq!(ai.breaker("b").unwrap().state(), State::Closed);
        assert_eq!(ai.limiter("b").unwrap().status().paused_for, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restricted_request_reaches_nobody_else_as_backup_rival_hedge_or_second_opinion() {
    for trouble in [Reply::status(503), Reply::hang(), Reply::status(400)] {
        for hedge in [None, Some(Duration::from_millis(200))] {
            let (us, eu) = (
                MockProvider::new(Reply::echo()),
                MockProvider::new(trouble.clone()),
            );
            let ai = hedge
                .into_iter()
                .fold(pair(&us, &eu), ClientBuilder::hedge_after);
            let ai = ai.serve_stale_for(secs(3600)).build().unwrap();
            ai.chat(hello()).await.unwrap();

            let request = hello().only(["b"]);
            ai.chat(request.clone()).await.unwrap_err();
            ai.stream(request.prefer("a")).await.unwrap_err();
            assert_eq!(us.calls(), 1);
            assert!(eu.calls() >= 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_allows_nobody_is_invalid() {
    let [a, b] = echoes();
    let ai = pair(&a, &b).model("m", ["a"]).static_answer("busy");
    let ai = ai.build().unwrap();
    for request in [
        hello().only(["b"]),
        hello().only(["a"]).model("b"),
        hello().only([""; 0]),
    ] {
        assert_eq!(
            ai.chat(request).await.unwrap_err().verdict(),
            Verdict::Invalid
        );
    }
    // Other vectors would be no substitute.
    let request = EmbeddingRequest::from("x").only(["b"]);
    assert_eq!(
        ai.embed(request).await.unwrap_err().verdict(),
        Verdict::Invalid
    );
    assert_eq!(a.calls() + b.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_models_cached_answer_is_not_anothers() {
    let [a, b] = echoes();
    let ai = pair(&a, &b).model("fast", ["a"]).model("smart", ["b"]);
    let ai = ai.serve_stale_for(secs(3600)).build().unwrap();
    ai.chat(hello()).await.unwrap();
    a.set(Reply::status(503));
    b.set(Reply::status(503));
    let reply = ai.chat(hello().model("fast")).await.unwrap();
    assert_eq!(reply.source().as_str(), "cache");
    ai.chat(hello().model("smart")).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn forcing_a_circuit_open_stops_embeddings_whose_own_can_be_reached() {
    let [a] = echoes();
    let ai = Client::builder()
        .provider(provider("a", &a))
        .build()
        .unwrap();
    for (circuit, stops_chat) in [("a", true), ("a/embeddings", false)] {
        ai.breaker(circuit).unwrap().force_open();
        let error = ai.embed("x").await.unwrap_err();
        assert_eq!(error.rejection(), Some(Rejection::CircuitOpen));
        assert_eq!(ai.chat("x").await.is_err(), stops_chat);
        ai.breaker(circuit).unwrap().reset();
        ai.embed("x").await.unwrap();
    }
    ai.breaker("a").unwrap().trip(secs(60));
    ai.embed("x").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_user_chooses_what_the_static_answer_covers() {
    let mock = MockProvider::new(Reply::echo());
    let text = "static_answer = 'busy'\nstatic_answer_for = ['Transient', 'rejected']";
    let from_file = text.parse::<Config>().unwrap().builder().unwrap();
    let in_code = Client::builder()
        .static_answer("busy")
        .static_answer_if(|request, error| {
            request.options().tenant.is_none() && error.verdict() != Verdict::Unfit
        });
    for (builder, covers_tenants) in [(from_file, true), (in_code, false)] {
        let ai = builder.provider(provider("a", &mock)).build().unwrap();
        mock.set(Reply::status(413));
        assert_eq!(ai.chat("x").await.unwrap_err().verdict(), Verdict::Unfit);
        mock.set(Reply::status(503));
        assert_eq!(ai.chat("x").await.unwrap().text(), "busy");
        assert_eq!(ai.stream(hello().tenant("t")).await.is_ok(), covers_tenants);
    }
}

const ACCOUNT: &str = "[[account]]\nname = 'org'\nbase_url = 'http://127.0.0.1:1/v1'\n";
const PROVIDER: &str = "[[provider]]\nname = 'a'\naccount = 'org'\nmodel = 'm'\n";

#[tokio::test]
async fn a_file_describes_accounts_and_models() {
    let mock = MockProvider::new(Reply::echo());
    let server = mock.listen().await.unwrap();
    let account = ACCOUNT.replace("http://127.0.0.1:1/v1", &server.url());
    let other = PROVIDER.replace("'a'", "'b'");
    let text = format!(
        "{account}api = 'responses'\nrequests_per_minute = 5\ntimeouts = {{ connect = '9s' }}\n\
         {PROVIDER}{other}api = 'openai'\n[[model]]\nname = 'fast'\nproviders = ['b', 'a']"
    );
    let ai = text.parse::<Config>().unwrap().build().unwrap();
    ai.chat("x").await.unwrap();
    ai.chat(hello().model("a")).await.unwrap();
    let paths: Vec<_> = mock.requests().into_iter().map(|it| it.path).collect();
    assert_eq!(paths, ["/v1/chat/completions", "/v1/responses"]);
    assert_eq!(ai.limiter("a").unwrap().status().requests_left, Some(3));
}

#[test]
fn mistakes_in_accounts_and_models_are_named() {
    let model = |providers| format!("[[model]]\nname = 'fast'\nproviders = {providers}\n");
    let own = "[[provider]]\nname = 'org'\nbase_url = 'http://127.0.0.1:1/v1'\nmodel = 'm'\n";
    for (more, expected) in [
        (
            "requests_per_minute = 5",
            "`a.requests_per_minute` must be set on the account",
        ),
        (
            "api_key_env = 'HOME'",
            "`a.api_key_env` must be set on the account",
        ),
        (
            "base_url = 'http://127.0.0.1'",
            "`a.base_url` must be set on the account",
        ),
        (
            "timeouts = { read = '1s' }",
            "`a.timeouts.read` must be set on the account",
        ),
        (ACCOUNT, "`org.name` is used for two accounts"),
        (own, "`org.name` is that of an account"),
        (
            "[[provider]]\nname = 'b'\nmodel = 'm'",
            "`b.base_url` must be given",
        ),
        (
            "[[provider]]\nname = 'b'\nmodel = 'm'\naccount = 'x'",
            "`b.account` is no account's",
        ),
        (
            "[[account]]\nname = 'x'\nbase_url = 'ftp://x'",
            "`x.base_url` must be an http",
        ),
        (
            "[[account]]\nname = 'x'\nbase_url = ''\nmodel = 'm'",
            "unknown field `model`",
        ),
        (&model("[]"), "`fast.providers` must list at least one"),
        (
            &model("['b']"),
            "`fast.providers` lists \"b\", which is no provider's",
        ),
        (&model("['a', 'a']"), "lists \"a\" twice"),
        (&model("'a'"), "expected a list"),
        (
            &model("['a']").repeat(2),
            "`fast.name` is used for two models",
        ),
    ] {
        let config = format!("{ACCOUNT}{PROVIDER}{more}").parse::<Config>();
        let error = config.and_then(|it| it.build()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
