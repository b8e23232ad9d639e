//! A backend, with a quota on its callers.

use std::time::Duration;

use tokio::{sync::oneshot, task::JoinHandle};
use tonic::transport::{self, Channel, server::TcpIncoming};
use tower::ServiceBuilder;
use tower_ai::BoxError;
use tower_ai::grpc::{AttemptLayer, CallLayer, Grpc};
use tower_ai::ratelimit::{Limiter, Quota, RateLimitLayer};

pub(crate) struct Server {
    pub(crate) name: &'static str,
    pub(crate) channel: Channel,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), transport::Error>>,
}

impl Server {
    pub(crate) fn start(name: &'static str, quota: Quota) -> Result<Self, BoxError> {
        let limiter = Limiter::builder(name, quota)
            .max_wait(Duration::ZERO) // Answer RESOURCE_EXHAUSTED instead of queueing.
            .ignore_hints() // A handler's own RESOURCE_EXHAUSTED must not pause every caller.
            .build()?;
        let layers = ServiceBuilder::new()
            .layer(CallLayer::new())
            .layer(RateLimitLayer::new(limiter).classifier(Grpc::new()))
            .layer(AttemptLayer::new());

        let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
        let url = format!("http://{}", incoming.local_addr()?);
        let (_reporter, service) = tonic_health::server::health_reporter();
        let (stop, stopped) = oneshot::channel();
        let serving = transport::Server::builder()
            .layer(layers)
            .add_service(service)
            .serve_with_incoming_shutdown(incoming, async { drop(stopped.await) });
        Ok(Self {
            name,
            channel: Channel::from_shared(url)?.connect_lazy(),
            stop,
            task: tokio::spawn(serving),
        })
    }

    pub(crate) async fn stop(self) -> Result<(), BoxError> {
        drop(self.stop);
        Ok(self.task.await??)
    }
}
