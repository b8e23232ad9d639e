use serde_json::json;
use tower_ai::{Client, Config, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::secs;

const PROVIDER: &str =
    "[[provider]]\nname = 'a'\nbase_url = 'http://127.0.0.1:1/v1'\nmodel = 'm'\n";

fn build(text: &str) -> Result<Client, String> {
    text.parse::<Config>()
        .and_then(|config| config.build())
        .map_err(|error| error.to_string())
}

/// Files like this one are in users' hands: it must open unchanged in every later release.
#[tokio::test]
async fn every_key_of_the_first_format_is_read() {
    let mock = MockProvider::new(Reply::echo().usage(1000, 1000));
    let server = mock.listen().await.unwrap();
    let text = include_str!("every_key.toml").replace("http://127.0.0.1:1/v1", &server.url());
    let as_windows_saves_it = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let ai = build(&as_windows_saves_it).unwrap();

    let reply = ai.chat("hello").await.unwrap();
    assert_eq!(reply.usage().unwrap().cost, Some(0.01));
    let call = &mock.requests()[0];
    assert_eq!(
        (call.header("api-key"), call.header("x-team")),
        (Some("tests"), Some("red"))
    );
    assert_eq!(call.query.as_deref(), Some("api-version=2026-01-01"));
    assert_eq!(
        (
            &call.body["temperature"],
            &call.body["max_completion_tokens"]
        ),
        (&json!(0.7), &json!(512))
    );
    let status = ai.limiter("primary").unwrap().status();
    assert_eq!(
        (status.requests_left, status.tokens_left),
        (Some(59), Some(28_000))
    );
    assert_eq!(ai.embed("hello").await.unwrap().model(), "embedder");

    mock.set(Reply::status(503));
    assert_eq!(ai.chat("hello").await.unwrap().source().as_str(), "cache");
    assert_eq!(ai.chat("other").await.unwrap().text(), "Busy.");
    let circuit = ai.breaker("primary").unwrap().status();
    assert_eq!(
        (circuit.failed, circuit.history[0].open_for),
        (2, Some(secs(45)))
    );
}

#[test]
fn a_mistake_is_named_and_no_line_is_quoted() {
    for (top, more, expected) in [
        ("dedline = '5s'", "", "line 1: unknown field `dedline`"),
        (
            "deadline = 60",
            "",
            "line 1: in `deadline`: invalid type: integer `60`, expected a duration such as \"30s\"",
        ),
        (
            "retry = 3",
            "",
            "in `retry`: invalid type: integer `3`, expected a table",
        ),
        (
            "",
            "timeouts = { connect = '5s', idle = '30' }",
            "line 6: in `provider[0].timeouts.idle`: invalid value",
        ),
        ("", "tokens_per_minute = 0.5", "expected a whole number"),
        (
            "",
            "price = { input = 1 }",
            "in `provider[0].price`: missing field `output`",
        ),
        (
            "",
            "embedding_price = -1",
            "`a.embedding_price` must be finite",
        ),
        ("deadline = '0s'", "", "`deadline` must be longer than zero"),
        (
            "preset = 'fast'",
            "",
            "`preset` must be one of \"default\", \"production\"",
        ),
        ("max_cost = 0.5", "", "`a.price` is needed"),
        ("max_cost = nan", "", "`max_cost` must be finite"),
        (
            "retry = { max_attempts = 0 }",
            "",
            "`retry.max_attempts` must be at least 1",
        ),
        (
            "retry = { base_delay = '9s', max_delay = '1s' }",
            "",
            "`retry.max_delay` must be",
        ),
        ("redis = 'sk-secret'", "", "`redis.url`"),
        (
            "",
            "api_key = 'sk-secret'",
            "line 6: unknown field `api_key`",
        ),
        (
            "",
            "api_key_env = 'sk-secret'",
            "`a.api_key_env` must name an environment variable",
        ),
        (
            "",
            "api_key_env = 'NOT_SET_ANYWHERE'",
            "NOT_SET_ANYWHERE, which is not set",
        ),
        (
            "",
            "headers = 'sk-secret'",
            "line 6: in `provider[0].headers`: invalid type: string, expected a table",
        ),
        ("", "api = 'claude'", "`a.api` must be one of"),
        (
            "",
            "requests_per_minute = 0",
            "`a.requests_per_minute` must be at least 1",
        ),
        (
            "",
            "breaker = { failures = 0 }",
            "`a.breaker.failures` must be at least 1",
        ),
        ("", "breaker = { open_for = '0s' }", "`a.breaker.open_for`"),
        ("", "timeouts = { connect = '0s' }", "timeouts.connect`"),
        ("", "timeouts = { total = '5s' }", "unknown field `total`"),
        (
            "",
            "extra_ca = 'missing.pem'",
            "`a.extra_ca` cannot be read",
        ),
        ("", PROVIDER, "`a.name` is used twice"),
    ] {
        let error = build(&format!("{top}\n{PROVIDER}{more}")).unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("sk-secret"),
            "{error}"
        );
    }
    assert_eq!(
        build("").unwrap_err(),
        "`provider` must be given at least once"
    );
    let one_bracket = build(&PROVIDER.replace("[[provider]]", "[provider]")).unwrap_err();
    assert!(one_bracket.contains("[[provider]]"), "{one_bracket}");
}

#[tokio::test]
async fn extreme_and_partial_settings_work() {
    let top = "deadline = '9999999years'\nretry = { max_attempts = 2, max_delay = '1ms' }";
    let ai = build(&format!(
        "{top}\n{PROVIDER}max_in_flight = 4294967295\napi = 'Gemini'"
    ))
    .unwrap();
    let error = ai.chat("hello").await.unwrap_err();
    assert_eq!(
        (error.verdict(), error.attempts().len()),
        (Verdict::Transient, 2)
    );
}

#[test]
fn the_files_in_the_manual_and_the_examples_parse() {
    let pages = [
        include_str!("../../../docs/configuration.md"),
        include_str!("../../../docs/guide.md"),
    ];
    let blocks = pages
        .iter()
        .flat_map(|page| page.split("```toml\n").skip(1));
    let blocks = blocks.filter_map(|block| block.split("```").next());
    let blocks = blocks.filter(|block| !block.contains("dependencies]"));
    for text in blocks.chain([include_str!("../../../examples/chat/providers.toml")]) {
        text.parse::<Config>().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_files_provider_or_account_can_take_a_mock() {
    let config: Config = "
        [[account]]
        name = 'lab'
        base_url = 'http://127.0.0.1/v1'
        api_key_env = 'NOT_SET'
        [[provider]]
        name = 'a'
        account = 'lab'
        model = 'm'"
        .parse()
        .unwrap();
    let mock = tower_ai_testkit::MockProvider::new(tower_ai_testkit::Reply::text("[1]"));
    let settings =
        (config.builder().unwrap()).change_account("lab", |it| it.key("test").http_service(mock));
    let ai = settings.clone().build().unwrap();
    let (list, reply) = ai.extract_with_reply::<Vec<u8>>("hi").await.unwrap();
    assert_eq!((list, reply.source().as_str()), (vec![1], "a"));
    let mistyped = settings.change_provider("b", |it| it).build().unwrap_err();
    assert!(mistyped.to_string().starts_with("`b.name`"), "{mistyped}");
}
