//! No one layer of a client keeps its deadline, so every way of waiting is tried against it.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower_ai::{ClientBuilder, Price, Provider, Tenant};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{provider, secs};

type Tune<T> = fn(T) -> T;

const CLIENTS: [Tune<ClientBuilder>; 5] = [
    |it| it,
    |it| it.rivals(false),
    |it| it.hedge_after(secs(3)),
    |it| it.retry(|retry| retry.max_attempts(50)),
    |it| it.tenant(Tenant::new("t").budget(1.0, secs(3600))),
];

const PROVIDERS: [Tune<Provider>; 4] = [
    |it| it,
    |it| it.max_in_flight(1),
    |it| it.requests_per_minute(2),
    |it| it.retry(|retry| retry.max_attempts(50)),
];

#[tokio::test(start_paused = true)]
async fn no_request_outlasts_its_deadline() {
    let faults = [
        Reply::hang(),
        Reply::status(503),
        Reply::status(503).delay(secs(4)),
        Reply::throttled(secs(4)),
    ];
    for (fault, providers) in faults.iter().flat_map(|it| [(it, 1), (it, 2)]) {
        for (tune_client, tune) in CLIENTS.iter().flat_map(|a| PROVIDERS.map(|b| (a, b))) {
            let mock = MockProvider::new(fault.clone());
            let priced = |name| provider(name, &mock).price(Price::per_million(0.0, 100.0));
            let client = tower_ai::Client::builder().retry(|retry| retry.seed(1));
            let client = (["a", "b"].into_iter().take(providers))
                .fold(client, |client, name| client.provider(tune(priced(name))));
            let ai = tune_client(client).deadline(secs(10)).build().unwrap();
            let ask = async |number| {
                sleep(secs(number)).await;
                let (request, asked) = (tower_ai::ChatRequest::from("hi"), Instant::now());
                let ended = timeout(secs(60), ai.chat(request.tenant("t"))).await;
                assert!(ended.is_ok_and(|reply| reply.is_err()));
                assert!(asked.elapsed() <= secs(10), "{:?}", asked.elapsed());
            };
            join_all((0..6).map(ask)).await;
        }
    }
}
