use std::sync::Arc;
use std::task::{self, Poll};

use tower_ai_core::{BoxError, Classify, Context, Error, Plain};
use tower_layer::Layer;
use tower_service::Service;
use tracing::Span;

use crate::Monitor;
use crate::future::{ResponseFuture, RunningCall};
use crate::trace::GenAi;

/// Records every call to a service in a [`Monitor`]. It never delays or refuses one.
///
/// Put it inside retry to see each attempt, and outside timeouts: a call that an outer layer cuts
/// short looks abandoned, which is nobody's failure.
#[derive(Clone, Debug)]
pub struct HealthLayer<C = Plain> {
    monitor: Monitor,
    gen_ai: Option<Arc<GenAi>>,
    classifier: C,
}

impl HealthLayer {
    /// A layer that feeds `monitor`, with any `Err` as a failure.
    pub fn new(monitor: Monitor) -> Self {
        monitor.mark_has_layer();
        Self {
            monitor,
            gen_ai: None,
            classifier: Plain,
        }
    }
}

impl<C> HealthLayer<C> {
    /// Sets what the service's replies and errors mean.
    pub fn classifier<D>(self, classifier: D) -> HealthLayer<D> {
        HealthLayer {
            monitor: self.monitor,
            gen_ai: self.gen_ai,
            classifier,
        }
    }

    /// Runs each call in a `tracing` span with OpenTelemetry's field names for generative AI.
    ///
    /// The arguments are `gen_ai.operation.name` (`chat`, `embeddings`), `gen_ai.provider.name`
    /// (`openai`, `anthropic`, `gcp.gemini`) and `gen_ai.request.model`. Usage and `error.type` are
    /// filled in when the call, or its stream, ends.
    ///
    /// | When | Fields |
    /// |---|---|
    /// | Start | `gen_ai.operation.name`, `gen_ai.provider.name`, `gen_ai.request.model`, `otel.name`, `otel.kind`, `provider` |
    /// | End | `gen_ai.usage.input_tokens`, `gen_ai.usage.output_tokens`, `gen_ai.usage.cache_read.input_tokens`, `gen_ai.usage.cache_creation.input_tokens`, `gen_ai.usage.reasoning.output_tokens`, `gen_ai.response.time_to_first_chunk`, `cost` in dollars, `usage_is_estimate` |
    /// | Failure | `error.type` (the verdict, or `timeout`), `otel.status_code` |
    #[must_use]
    pub fn gen_ai(mut self, operation: &str, provider: &str, model: &str) -> Self {
        self.gen_ai = Some(Arc::new(GenAi {
            operation: operation.into(),
            provider: provider.into(),
            model: model.into(),
        }));
        self
    }
}

impl<S, C: Clone> Layer<S> for HealthLayer<C> {
    type Service = HealthService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        let layer = self.clone();
        HealthService { inner, layer }
    }
}

/// The service that [`HealthLayer`] makes.
#[derive(Clone, Debug)]
pub struct HealthService<S, C = Plain> {
    inner: S,
    layer: HealthLayer<C>,
}

impl<S, C, Req> Service<Req> for HealthService<S, C>
where
    S: Service<Req>,
    S::Error: Into<BoxError>,
    C: Classify<Req, S::Response> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, C, Req>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let HealthLayer {
            monitor,
            gen_ai,
            classifier,
        } = &self.layer;
        let span = gen_ai
            .as_ref()
            .map_or_else(Span::none, |fields| fields.span(monitor.name()));
        let running = RunningCall::start(monitor.clone(), span);
        let context = Context::current();
        let future = (running.span).in_scope(|| context.enter(|| self.inner.call(request)));
        ResponseFuture::new(future, context, classifier.clone(), running)
    }
}
