//! What `Client`'s requests cost, and who may spend it, on paused time.

mod caps;
mod chaos;
mod default_tenant;
mod deferred;
mod estimates;
mod homes;
mod isolation;
mod neighbours;
mod prompts;
mod records;
mod spans;
mod tenants;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tower_ai::{Api, ChatRequest, Client, ClientBuilder, Price, Provider, Record, Tenant};
use tower_ai_testkit::{MockProvider, Reply};

const DAY: Duration = Duration::from_secs(24 * 3600);

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A tenth of a cent for a thousand tokens in, and a cent for a thousand out, which is also the cap.
fn priced(api: Api, name: &str, mock: &MockProvider) -> Provider {
    Provider::new(name, api, "http://127.0.0.1/v1", format!("model-{name}"))
        .http_service(mock.clone())
        .max_output_tokens(1000)
        .price(Price::per_million(1.0, 10.0))
}

/// A hundredth of a cent for each token out, and no cap.
fn dear(api: Api, name: &str, mock: &MockProvider) -> Provider {
    Provider::new(name, api, "http://127.0.0.1/v1", format!("model-{name}"))
        .http_service(mock.clone())
        .price(Price::per_million(5.0, 100.0))
}

fn budgeted(tenant: &str, dollars: f64) -> Tenant {
    Tenant::new(tenant).budget(dollars, 30 * DAY)
}

fn spent(ai: &Client, tenant: &str) -> f64 {
    ai.budget(tenant).unwrap().status().spent
}

fn refusal(status: u16, message: &str) -> Reply {
    Reply::raw(status, json!({"error": {"message": message}}).to_string())
}

fn two(a: &MockProvider, b: &MockProvider) -> ClientBuilder {
    let [a, b] = [("a", a), ("b", b)].map(|(name, mock)| priced(Api::OpenAi, name, mock));
    Client::builder().spend_in_memory().provider(a).provider(b)
}

fn from(tenant: &str) -> ChatRequest {
    ChatRequest::from("When is low tide?").tenant(tenant)
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Record>>>);

impl Log {
    fn of(client: ClientBuilder) -> (Client, Self) {
        let log = Self::default();
        let records = Arc::clone(&log.0);
        let client = client.on_record(move |record| records.lock().unwrap().push(record.clone()));
        (client.build().unwrap(), log)
    }

    fn take(&self) -> Vec<Record> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    #[track_caller]
    fn take_one(&self) -> Record {
        let [record] = self.take().try_into().expect("exactly one record");
        record
    }
}

fn total<'a>(records: impl IntoIterator<Item = &'a Record>) -> f64 {
    records.into_iter().map(|it| it.usage.cost.unwrap()).sum()
}

/// What tenants' budgets were charged.
fn charged(records: &[Record]) -> f64 {
    total(records) - records.iter().map(|it| it.waived).sum::<f64>()
}
