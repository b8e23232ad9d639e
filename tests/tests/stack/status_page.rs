//! What the page of a `Client` says of each kind of trouble, in a real browser.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_ai::budget::Period;
use tower_ai::health::{Condition, Status};
use tower_ai::{ChatRequest, Client, Config, Price, Tenant};
use tower_ai_serve::ClientService;
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::chromium::{chromium, dom, probed, seen};
use crate::{alone, pair, provider, read, secs};

const TENTH: Duration = Duration::from_millis(100);

fn quick() -> MockProvider {
    MockProvider::new(
        Reply::text("At noon today.")
            .delay(3 * TENTH)
            .usage(900, 100),
    )
}

/// Streams a request every `gap` for `seconds`, from callers who leave after `patience`.
async fn traffic(
    client: &Client,
    seconds: u64,
    gap: Duration,
    patience: Duration,
    mut request: impl FnMut(u128) -> ChatRequest,
) {
    for number in 0..secs(seconds).as_millis() / gap.as_millis() {
        let (client, request) = (client.clone(), request(number));
        tokio::spawn(timeout(patience, async move {
            if let Ok(mut stream) = client.stream(request).await {
                read(&mut stream).await;
            }
        }));
        sleep(gap).await;
    }
}

fn hi(_: u128) -> ChatRequest {
    "hi".into()
}

/// Opens the page, and checks that the browser shows the status's headline, in its colour, and `words`.
async fn shown(client: &Client, words: &[&str]) -> Status {
    let (status, page) = (client.health().status(), client.health().page());
    let dom = dom(&[Ok(&page)]).await;
    let tone = format!("{:?}", status.headline.condition).to_lowercase();
    let headline = format!(r#"<h1 class="{tone}">{}</h1>"#, status.headline.text);
    for words in words.iter().chain([&&*headline]) {
        assert!(
            dom.contains(words),
            "no {words} in {}",
            dom.split(['<'])
                .filter_map(|it| it.split_once('>'))
                .map(|it| it.1)
                .filter(|it| it.len() < 200)
                .collect::<String>()
        );
    }
    status
}

fn headline(status: &Status) -> (Condition, &str) {
    (status.headline.condition, &status.headline.text)
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn streams_that_stall_after_their_first_token_are_not_succeeding() {
    for (patience, gap, expected) in [
        (
            3,
            TENTH,
            "Callers are giving up with no answer; a is silent",
        ),
        (600, TENTH, "Callers are waiting for answers; a is silent"),
        (600, secs(3), "Callers are waiting for answers; a is silent"),
        (8, secs(3), "Calls are failing; a is down"),
    ] {
        let a = quick();
        let client = alone(&a).build().unwrap();
        traffic(&client, 60, gap, secs(patience), hi).await;
        a.set(Reply::text("At noon today.").break_after(2, Ending::Silent));
        traffic(&client, 30, gap, secs(patience), hi).await;
        for _ in 0..20 {
            traffic(&client, 3, gap, secs(patience), hi).await;
            let status = client.health().status();
            assert_eq!(
                status.headline.condition,
                Condition::Down,
                "{patience}: {}",
                status.headline.text
            );
            assert!(
                status.incidents.iter().all(|it| it.ended.is_none()),
                "{patience}"
            );
        }
        assert_eq!(
            headline(&shown(&client, &[]).await),
            (Condition::Down, expected)
        );
    }
}

/// Models `fast` on `a` and `smart` on `b`. One request in `every` is acme's, for `smart`.
fn two_models(
    a: &MockProvider,
    b: &MockProvider,
    every: u128,
) -> (Client, impl Fn(u128) -> ChatRequest + Copy + use<>) {
    let client = pair(a, b).model("fast", ["a"]).model("smart", ["b"]);
    (client.build().unwrap(), move |number| {
        match number % every {
            0 => hi(0).model("smart").tenant("acme"),
            _ => hi(0).model("fast").tenant("zeta"),
        }
    })
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_model_that_is_down_is_named_with_its_tenants() {
    for every in [3, 40, 150] {
        let b = quick();
        let (client, request) = two_models(&quick(), &b, every);
        traffic(&client, 30, TENTH, secs(600), request).await;
        b.set(Reply::status(503));
        traffic(&client, 120, TENTH, secs(600), request).await;
        for _ in 0..8 {
            traffic(&client, 15, TENTH, secs(600), request).await;
            let status = client.health().status();
            let text = &status.headline.text;
            assert!(
                text.starts_with("Some calls are ")
                    && text.contains("; model smart ")
                    && text.ends_with("; tenant acme is shut out"),
                "{every}: {text}"
            );
            let callers = status.incidents.iter().find(|it| it.provider.is_none());
            assert_eq!(
                (status.overall.condition, callers.unwrap().ended),
                (Condition::Degraded, None)
            );
        }
        shown(&client, &["model smart is down", "tenants: acme"]).await;
        let seen_by_other = client.health().page_for("zeta");
        assert!(!seen_by_other.contains("acme"));

        b.set(Reply::text("Back."));
        traffic(&client, 120, TENTH, secs(600), request).await;
        assert_eq!(
            headline(&client.health().status()),
            (Condition::Up, "Calls are succeeding")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_hangs_is_named_with_the_tenants_who_wait_for_it() {
    let b = quick();
    let (client, request) = two_models(&quick(), &b, 10);
    traffic(&client, 60, TENTH, secs(600), request).await;
    b.set(Reply::hang());
    traffic(&client, 30, TENTH, secs(600), request).await;
    let status = client.health().status();
    let expected = "Some callers are waiting for answers; model smart is down, b is silent; tenant acme is shut out";
    assert_eq!(status.headline.text, expected);
    let smart = status.models.iter().find(|it| it.name == "smart").unwrap();
    assert_eq!(smart.affected, ["acme"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_succeeding_when_the_only_tenant_is_shut_out() {
    let client = Client::builder()
        .provider(priced("a", &quick()))
        .default_tenant(Tenant::default().budget(0.01, secs(600)));
    let client = client.build().unwrap();
    traffic(&client, 20, secs(1), secs(60), |_| {
        hi(0).max_output_tokens(100).tenant("acme")
    })
    .await;
    assert_eq!(
        client.health().status().headline.text,
        "Calls are being refused; tenant acme is shut out"
    );
}

#[tokio::test(start_paused = true)]
async fn a_tenants_own_mistakes_take_no_model_down() {
    let b = MockProvider::new(Reply::status(400));
    let (client, request) = two_models(&quick(), &b, 20);
    traffic(&client, 60, TENTH, secs(600), request).await;
    let status = client.health().status();
    assert!(
        status.models.iter().all(|it| it.trouble.is_none()),
        "{:?}",
        status.models
    );
    assert!(status.incidents.iter().all(|it| it.provider.is_some()));
}

#[tokio::test(start_paused = true)]
async fn nor_does_its_giving_up_at_its_own_quota() {
    let client = pair(&quick(), &quick())
        .model("fast", ["a"])
        .model("smart", ["b"]);
    let client = client
        .tenant(Tenant::new("acme").requests_per_minute(1))
        .build()
        .unwrap();
    traffic(&client, 40, TENTH, secs(1), |_| {
        hi(0).model("smart").tenant("acme")
    })
    .await;
    let status = client.health().status();
    assert_eq!(
        (status.models[0].trouble, status.tenants[0].condition),
        (None, Condition::Down)
    );
}

fn priced(name: &str, mock: &MockProvider) -> tower_ai::Provider {
    provider(name, mock).price(Price::per_million(2.0, 8.0))
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_tenant_with_a_spent_budget_is_counted_and_named_and_the_budget_is_shown() {
    let builder = Client::builder()
        .provider(priced("a", &quick()).requests_per_minute(6000))
        .spend_in_memory();
    let builder = builder.default_tenant(Tenant::default().budget(0.05, secs(3600)));
    let client = builder
        .tenant(Tenant::new("zeta").budget(20.0, Period::Month))
        .build()
        .unwrap();
    let request = |number| {
        hi(0)
            .max_output_tokens(100)
            .tenant(["acme", "zeta"][number as usize % 2])
    };
    traffic(&client, 30, TENTH, secs(60), request).await;
    let status = shown(
        &client,
        &[
            "of $0.0500 per 60 min",
            "renews in 60 min",
            "of $20.00 per ",
            "requests of 6000 per 60 s",
        ],
    )
    .await;
    assert_eq!(
        headline(&status),
        (
            Condition::Degraded,
            "Calls are succeeding; tenant acme is shut out"
        )
    );
    assert_eq!(status.incidents, []);
    let acme = status.tenants.iter().find(|it| it.name == "acme").unwrap();
    assert_eq!(
        (acme.condition, acme.requests, acme.unserved),
        (Condition::Down, 150, 130)
    );
    let budgets = |status: Status| {
        Vec::from_iter(
            status
                .budgets
                .into_iter()
                .map(|it| (it.tenant.unwrap(), it.left > 0.0)),
        )
    };
    assert_eq!(
        budgets(status),
        [("acme".into(), false), ("zeta".into(), true)]
    );
    assert_eq!(
        budgets(client.health().status_for("zeta")),
        [("zeta".into(), true)]
    );
}

#[tokio::test(start_paused = true)]
async fn the_whole_budget_being_spent_is_an_incident_for_callers() {
    let client = Client::builder()
        .provider(priced("a", &quick()))
        .budget(0.05, secs(60))
        .build()
        .unwrap();
    traffic(&client, 30, TENTH, secs(60), |_| {
        hi(0).max_output_tokens(100).tenant("acme")
    })
    .await;
    let status = client.health().status();
    assert_eq!(
        headline(&status),
        (Condition::Down, "Calls are being refused")
    );
    assert_eq!((status.incidents.len(), status.budgets[0].left), (1, 0.0));
}

#[tokio::test(start_paused = true)]
async fn the_cards_cost_has_the_calls_that_were_hung_up_on() {
    let a = quick();
    let client = Client::builder().provider(priced("a", &a)).build().unwrap();
    client.chat("hi").await.unwrap();
    let answered = client.health().status().overall.cost;
    a.set(Reply::hang());
    timeout(secs(2), client.chat("hi")).await.unwrap_err();
    timeout(secs(2), client.stream("hi")).await.unwrap_err();
    a.set(Reply::raw(
        200,
        r#"{"choices":[{"message":{"content":"No usage."},"finish_reason":"stop"}]}"#,
    ));
    client.chat("hi").await.unwrap();
    let status = client.health().status();
    let in_table: f64 = status.models.iter().filter_map(|it| it.cost).sum();
    assert!(
        status.overall.cost > answered && (status.overall.cost.unwrap() - in_table).abs() < 1e-12
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_hang_shows_within_two_requests_that_are_far_apart_and_the_dot_agrees_with_the_words() {
    for (patience, gap, expected) in [
        (
            4,
            15,
            "Some callers are giving up with no answer; a is slow to answer",
        ),
        (
            600,
            15,
            "Some callers are waiting for answers; a is slow to answer",
        ),
        (
            10,
            40,
            "Callers are giving up with no answer; a is slow to answer",
        ),
    ] {
        let a = quick();
        let client = alone(&a).build().unwrap();
        traffic(&client, 10 * gap, secs(gap), secs(patience), hi).await;
        a.set(Reply::hang());
        traffic(&client, 2 * gap, secs(gap), secs(patience), hi).await;
        let status = shown(&client, &["p95 was 300 ms"]).await;
        assert_eq!(headline(&status), (Condition::Degraded, expected));
        a.set(Reply::text("Back."));
        for _ in 0..12 {
            traffic(&client, gap, secs(gap), secs(patience), hi).await;
            let status = client.health().status();
            let (condition, text) = headline(&status);
            assert_eq!(
                condition == Condition::Up,
                text.ends_with("alls are succeeding"),
                "{text}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn after_errors_and_then_a_hang_the_old_error_has_its_age_and_nothing_is_succeeding() {
    let a = quick();
    let client = alone(&a).build().unwrap();
    traffic(&client, 30, TENTH, secs(600), hi).await;
    for (reply, seconds) in [(Reply::status(503), 20), (Reply::hang(), 40)] {
        a.set(reply);
        for _ in 0..seconds {
            traffic(&client, 1, TENTH, secs(600), hi).await;
            let text = client.health().status().headline.text;
            assert!(
                !(text.contains("succeeding") && text.contains("is down")),
                "{text}"
            );
        }
    }
    let status = shown(&client, &["last error 40 s ago", "p95 was 300 ms"]).await;
    assert_eq!(
        headline(&status),
        (
            Condition::Down,
            "Callers are waiting for answers; a is silent"
        )
    );
}

#[tokio::test(start_paused = true)]
async fn a_config_sets_the_limit_on_latency_and_a_reload_unsets_it() {
    let a = MockProvider::new(Reply::text("Noon.").delay(secs(8)));
    let settings = |health: &str| {
        let text = format!(
            "{health}\n[[provider]]\nname = 'a'\nbase_url = 'http://127.0.0.1/v1'\nmodel = 'm'"
        );
        let builder = text
            .parse::<Config>()
            .map_err(|it| it.to_string())?
            .builder()
            .map_err(|it| it.to_string())?;
        Ok::<_, String>(builder.change_provider("a", |it| it.http_service(a.clone())))
    };
    let client = settings("[health]\nmax_p95 = '6s'")
        .unwrap()
        .build()
        .unwrap();
    for (reloaded, alerts) in [
        ("[health]\nmax_p95 = '6s'", 1),
        ("", 0),
        ("health.max_p95 = '7s'", 1),
        ("health.max_p95 = '30s'", 0),
    ] {
        client.reload(settings(reloaded).unwrap()).unwrap();
        traffic(&client, 150, secs(1), secs(60), hi).await;
        assert_eq!(
            client.health().status().providers[0].alerts.len(),
            alerts,
            "{reloaded}"
        );
    }
    assert!(
        settings("health.max_p95 = '0s'")
            .unwrap_err()
            .contains("health.max_p95")
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_request_is_found_by_the_id_in_its_reply() {
    let (a, b) = (quick(), quick());
    let client = pair(&a, &b).build().unwrap();
    a.push(Reply::raw(503, r#"{"error":{"message":"Back soon"}}"#).delay(secs(3)));
    let mut ids = Vec::new();
    for _ in 0..2 {
        let request =
            http::Request::post("/v1/responses").header("content-type", "application/json");
        let request = request
            .body(json!({"input": "my secret"}).to_string())
            .unwrap();
        let reply = ClientService::new(client.clone())
            .oneshot(request)
            .await
            .unwrap();
        ids.push(reply.headers()["x-request-id"].to_str().unwrap().to_owned());
    }
    let look = "[location.search, ...[...document.querySelectorAll('details[open] li p, details[open] samp')].map((it) => it.firstChild.data.trim())]";
    let stories = [
        &["a failed (transient)", "HTTP 503: Back soon", "b answered"][..],
        &["a answered"],
    ];
    for (id, story) in ids.iter().zip(stories) {
        let search = format!("$('[name=request]').value = '{id}'; $('form button').click()");
        let first = probed(&client.health().finding("").page(), &search, "0");
        let found = client.health().finding(id).page();
        assert!(!found.contains("my secret"));
        let query = format!("?request={id}");
        let expected = json!([&[&*query], story].concat());
        assert_eq!(
            seen(&[Ok(&first), Ok(&probed(&found, "", look))]).await,
            expected
        );
    }
}

/// A minute of streams over three providers. The first goes down, and a tenant spends its budget. It gives
/// the id of a request that fell back.
async fn an_outage() -> (Client, String) {
    let mocks = [380, 560, 300].map(|millis| {
        let random = std::sync::Mutex::new(fastrand::Rng::with_seed(millis));
        Reply::from_fn(move |_| {
            let mut random = random.lock().unwrap();
            let reply = Reply::text("At noon, or soon after.")
                .usage(random.u64(300..1500), random.u64(40..160));
            reply
                .delay(Duration::from_millis(millis + random.u64(..250)))
                .gap(TENTH)
        })
    });
    let [openai, anthropic, gemini] = mocks.map(MockProvider::new);
    let providers = [
        ("openai", &openai),
        ("anthropic", &anthropic),
        ("gemini", &gemini),
    ];
    let client = (providers.into_iter())
        .fold(Client::builder(), |it, (name, mock)| {
            it.provider(priced(name, mock).requests_per_minute(1000))
        })
        .model("smart", ["openai", "anthropic"])
        .model("fast", ["gemini", "anthropic"])
        .spend_in_memory()
        .budget(500.0, Period::Month)
        .tenant(Tenant::new("search").budget(20.0, secs(86_400)))
        .tenant(Tenant::new("support").budget(0.4, secs(86_400)))
        .build()
        .unwrap();
    let request = |number| {
        let tenant = ["search", "search", "support"][number as usize % 3];
        hi(0)
            .max_output_tokens(200)
            .tenant(tenant)
            .model(["smart", "smart", "smart", "fast"][number as usize % 4])
    };
    traffic(&client, 38, TENTH, secs(60), request).await;
    let overloaded = r#"{"error":{"message":"the server is overloaded"}}"#;
    openai.set(Reply::raw(503, overloaded).delay(2 * TENTH));
    let mut stream = client
        .stream(hi(0).tenant("search").id("4f1c0a9e"))
        .await
        .unwrap();
    tokio::spawn(async move { read(&mut stream).await });
    traffic(&client, 20, TENTH, secs(60), request).await;
    (client, "4f1c0a9e".into())
}

/// A window cannot be as narrow as a phone, but a frame can.
fn framed(page: &str, width: u32, height: u32) -> String {
    let page = page.replace('&', "&amp;").replace('"', "&quot;");
    format!(
        r#"<body style="margin:0"><iframe style="border:0" width={width} height={height} srcdoc="{page}"></iframe>"#
    )
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_small_phone_shows_the_cause_at_once_and_nothing_spills() {
    let (client, _) = an_outage().await;
    let health = client.health();
    (0..12).for_each(|number| drop(health.provider(format!("{} {number}", "spare".repeat(40)))));
    let open_all = "document.querySelectorAll('details').forEach((it) => it.open = true)";
    let look = "{
        cause_in_view: $('#open samp').getBoundingClientRect().bottom < innerHeight,
        first_card: $('article h2').textContent,
        spills: [...document.querySelectorAll('html, article, td, .box')].some((it) => it.scrollWidth > it.clientWidth),
    }";
    let page = framed(
        &probed(&health.finding("").page(), open_all, look),
        320,
        568,
    );
    let expected = json!({"cause_in_view": true, "first_card": "openai", "spills": false});
    assert_eq!(seen(&[Ok(&page)]).await, expected);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn screenshots() {
    let (client, id) = an_outage().await;
    let [all, found] = ["", &id].map(|id| client.health().finding(id).page());
    let phones = framed(&found, 320, 2400)
        + &framed(
            &all.replace(
                "<style>",
                "<style>#open,#sick,#overall,#well{display:none!important}",
            ),
            320,
            2400,
        );
    for (name, page, size, scheme) in [
        ("page", &found, "1240,1150", 1),
        ("page-dark", &all, "1240,2600", 0),
        ("page-phone", &phones, "660,2400", 1),
    ] {
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("status-{name}.png"));
        std::fs::remove_file(&file).ok();
        let args = [
            format!("--screenshot={}", file.display()),
            format!("--window-size={size}"),
            format!("--blink-settings=preferredColorScheme={scheme}"),
        ];
        chromium(&[Ok(page)], &args.each_ref().map(String::as_str)).await;
        assert!(std::fs::read(file).unwrap().starts_with(b"\x89PNG"));
    }
}
