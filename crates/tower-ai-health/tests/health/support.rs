use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ai_core::{Classify, Completion, Error, Outcome, Report, Usage, Verdict};
use tower_ai_health::{Alert, AlertKind, Health, HealthLayer, Monitor, Summary};

pub(crate) const MARKUP_NAME: &str = r#"<img src=x onerror="document.title='owned'">&amp;'\"#;
pub(crate) const MARKUP_ERROR: &str =
    "</samp></main><script>document.body.remove()</script><h1>502";

/// A reply that carries its own verdict.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) outcome: Outcome,
    pub(crate) completion: Option<Completion>,
    pub(crate) report: Report,
}

#[derive(Clone, Copy)]
pub(crate) struct AsMarked;

impl<Req> Classify<Req, Reply> for AsMarked {
    fn response(&self, reply: &Reply) -> Outcome {
        reply.outcome
    }

    fn completion<'a>(&self, reply: &'a Reply) -> Option<&'a Completion> {
        reply.completion.as_ref()
    }

    fn report<'a>(&self, reply: &'a mut Reply) -> Option<&'a mut Report> {
        Some(&mut reply.report)
    }
}

/// A request: how many milliseconds the service takes, and what it then returns.
pub(crate) type Script = (u64, Result<Reply, Error>);

pub(crate) fn reply(outcome: impl Into<Outcome>) -> Result<Reply, Error> {
    Ok(Reply {
        outcome: outcome.into(),
        completion: None,
        report: Report::default(),
    })
}

pub(crate) fn ok() -> Result<Reply, Error> {
    reply(Verdict::Success)
}

pub(crate) fn fail(message: &str) -> Result<Reply, Error> {
    Err(Error::new(Verdict::Transient, message))
}

pub(crate) fn stream(completion: Completion) -> Result<Reply, Error> {
    let completion = Some(completion);
    ok().map(|reply| Reply {
        completion,
        ..reply
    })
}

pub(crate) fn used(input: u64, output: u64, cost: Option<f64>) -> Outcome {
    let mut usage = Usage::new(input, output);
    usage.cost = cost;
    Outcome::new(Verdict::Success).with_usage(usage)
}

pub(crate) fn scripted(
    layer: HealthLayer,
) -> impl Service<Script, Response = Reply, Error = Error, Future: Send> + Clone + Send + Sync {
    let obey = service_fn(|(millis, result): Script| async move {
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
        result
    });
    layer.classifier(AsMarked).layer(obey)
}

pub(crate) async fn call(monitor: &Monitor, millis: u64, result: Result<Reply, Error>) {
    let service = scripted(HealthLayer::new(monitor.clone()));
    drop(service.oneshot((millis, result)).await);
}

pub(crate) async fn calls(
    monitor: &Monitor,
    count: usize,
    millis: u64,
    result: fn() -> Result<Reply, Error>,
) {
    for _ in 0..count {
        call(monitor, millis, result()).await;
    }
}

pub(crate) async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// A default `Health` with one provider.
pub(crate) fn watched() -> (Health, Monitor) {
    let health = Health::new();
    let monitor = health.provider("a");
    (health, monitor)
}

pub(crate) fn first(health: &Health) -> Summary {
    health.status().providers.remove(0)
}

/// Returns a function that takes the alerts since it was last called: their kind, and if resolved.
pub(crate) fn listen(health: &Health) -> impl Fn() -> Vec<(AlertKind, bool)> + use<> {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&heard);
    health.on_alert(move |alert: &Alert| sink.lock().unwrap().push((alert.kind, alert.resolved)));
    move || std::mem::take(&mut *heard.lock().unwrap())
}

/// Starts a call every 100 ms for `seconds`, each in its own task.
pub(crate) async fn traffic<F>(seconds: u64, mut call: impl FnMut() -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    for _ in 0..seconds * 10 {
        tokio::spawn(call());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Sends `monitor` ten calls a second, which take `millis` each.
pub(crate) async fn feed(
    monitor: &Monitor,
    seconds: u64,
    millis: u64,
    result: fn() -> Result<Reply, Error>,
) {
    let service = scripted(HealthLayer::new(monitor.clone()));
    traffic(seconds, || service.clone().oneshot((millis, result()))).await;
}
