//! [`Client`] itself. Imports run one way: `build`, `call`, `billing`, `settings`.

pub(crate) mod billing;
pub(crate) mod build;
pub(crate) mod call;
pub(crate) mod checked;
mod operation;
mod record;
mod reply;
pub(crate) mod settings;
mod sharing;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use ai_http_service::{
    Ai, ChatReply, ChatRequest, ChatStream, EmbeddingReply, EmbeddingRequest, RerankReply,
    RerankRequest, SavedRequest, StreamRequest,
};
use futures_util::future::{BoxFuture, join_all};
use tower::{Service, service_fn};
use tower_ai_breaker::Breaker;
use tower_ai_budget::Budget;
use tower_ai_core::kit::lock;
use tower_ai_core::{Error, SettingError};
use tower_ai_fallback::Queue;
use tower_ai_fallback::queue::QueueBuilder;
use tower_ai_health::Health;
use tower_ai_ratelimit::Limiter;

use build::checked_settings::{CheckedSettings, PRICE_FOR_BUDGET};
use build::kept::KeptState;
pub use call::choice::UnknownModel;
use call::demands::Demands;
use call::deployment::Deployment;
use call::dispatch::Setup;
use call::request::ReplyFuture;
pub use record::{Record, RecordedAttempt};
pub use settings::account::Account;
pub use settings::builder::ClientBuilder;
pub use settings::preset::Preset;
pub use settings::provider::Provider;
pub(crate) use settings::spend_home::SpendHome;
pub use settings::tenant::Tenant;
use sharing::Sharing;

/// Chat, streams and embeddings that keep answering when a provider does not. Clones share it all.
///
/// A request goes to the first provider that can answer it. The client sleeps and retries only when
/// none can, and then falls back on the cache and the static answer, if they are set.
///
/// It is a tower `Service` for [`ChatRequest`], [`StreamRequest`], [`EmbeddingRequest`] and
/// [`RerankRequest`]. A request's own deadline and cost cap replace the client's.
#[derive(Clone)]
pub struct Client(Arc<ClientInner>);

struct ClientInner {
    kept: KeptState,
    setup: Mutex<Arc<Setup>>,
    /// Held while the settings change, which takes too long to keep requests from `setup` for.
    changing: Mutex<()>,
}

impl Client {
    /// A client with no providers yet.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::new()
    }

    fn start(settings: &ClientBuilder) -> Result<Self, SettingError> {
        let checked = CheckedSettings::new(settings)?;
        let health = settings.health.clone().unwrap_or_default();
        let retry = checked.retry.clone().build()?;
        let kept = KeptState::new(health, Sharing::join(&settings.fleet)?, retry);
        let setup = Setup::assemble(settings, checked, &kept, None)?;
        Ok(Self(Arc::new(ClientInner {
            kept,
            setup: Mutex::new(Arc::new(setup)),
            changing: Mutex::new(()),
        })))
    }

    /// Takes new settings, in every clone. On an error nothing changes.
    ///
    /// Requests in flight finish with the providers that they began with. Circuits, spent quota and
    /// health are kept by name. The client keeps its own [`Health`] and its fleet.
    pub fn reload(&self, settings: ClientBuilder) -> Result<(), SettingError> {
        let (kept, _changing) = (&self.0.kept, lock(&self.0.changing));
        kept.sharing.check_unchanged(&settings.fleet)?;
        let (checked, previous) = (CheckedSettings::new(&settings)?, self.setup());
        let setup = kept.reload(|| Setup::assemble(&settings, checked, kept, Some(&previous)))?;
        *lock(&self.0.setup) = Arc::new(setup);
        Ok(())
    }

    fn setup(&self) -> Arc<Setup> {
        Arc::clone(&lock(&self.0.setup))
    }

    /// Answers a prompt or a [`ChatRequest`].
    pub async fn chat(&self, request: impl Into<ChatRequest>) -> Result<ChatReply, Error> {
        self.send_chat(request.into()).await
    }

    /// Answers as a stream, once its first content has come.
    ///
    /// Until then it is retried and failed over. After that a failure is the stream's last item, unless
    /// it is read [whole](ChatStream::into_reply) or is [restarting](ChatStream::restarting). No second
    /// answer is ever spliced on.
    pub async fn stream(&self, request: impl Into<ChatRequest>) -> Result<ChatStream, Error> {
        self.send_stream(request.into().into()).await
    }

    /// Embeds a text or an [`EmbeddingRequest`], failing over only between compatible models.
    ///
    /// More inputs than a provider takes at once go in parts, one after another, with one record.
    pub async fn embed(
        &self,
        request: impl Into<EmbeddingRequest>,
    ) -> Result<EmbeddingReply, Error> {
        self.send_embeddings(request.into()).await
    }

    /// Sends a rerank to the OpenAI-compatible providers of the model that it names.
    pub async fn rerank(&self, request: RerankRequest) -> Result<RerankReply, Error> {
        self.send_rerank(request).await
    }

    /// A queue that defers the chat requests that neither a provider nor the cache can serve now.
    ///
    /// Its tickets take the place of the static answer. One tenant's wait holds up no other's, and a
    /// request's cap covers all its tries.
    pub fn queue(&self) -> QueueBuilder<ChatRequest, ChatReply, SavedRequest> {
        let client = self.clone();
        let chat = move |request| client.send_deferrable(request, Demands::default());
        Queue::builder(service_fn(chat))
            .classifier(Ai)
            .group_by(|request: &ChatRequest| {
                let options = request.options().clone();
                (options.tenant, options.model, options.only)
            })
            .between_tries(ChatRequest::deduct)
            .handing_back()
    }

    /// Statistics, alerts and the status page.
    pub fn health(&self) -> &Health {
        &self.0.kept.health
    }

    /// The providers' names, in order.
    pub fn providers(&self) -> impl Iterator<Item = String> + use<> {
        let setup = self.setup();
        let names = setup
            .catalog
            .everyone
            .deployments
            .iter()
            .map(|it| it.provider().to_owned());
        Vec::from_iter(names).into_iter()
    }

    /// The names that a request can [ask for](ChatRequest::model): those of the models, then of the
    /// providers, then of the embedding models.
    pub fn models(&self) -> Vec<String> {
        self.setup().catalog.names()
    }

    /// A provider's circuit for chat, to watch or to force. Its others are `NAME/embeddings` and `NAME/rerank`.
    ///
    /// Forcing the first open stops those too.
    pub fn breaker(&self, provider: &str) -> Option<Breaker> {
        Some(self.setup().deployment(provider)?.circuit.breaker.clone())
    }

    /// A provider's limiter, to watch or to change. Its limits are those of its whole account.
    pub fn limiter(&self, provider: &str) -> Option<Limiter> {
        Some(self.setup().deployment(provider)?.share.limiter.clone())
    }

    /// A tenant's budget, if it has one of its own or from the default tenant.
    pub fn budget(&self, tenant: &str) -> Option<Budget> {
        self.budget_of(Some(&tenant.to_owned()))
    }

    fn budget_of(&self, tenant: Option<&String>) -> Option<Budget> {
        self.0.kept.tenants.limits(tenant, true).ok()?.budget
    }

    /// The [budget](ClientBuilder::budget) of all requests together, if there is one.
    pub fn overall_budget(&self) -> Option<Budget> {
        self.setup().budget.clone()
    }

    /// Gives one tenant these limits in place of its own or the default's. What it has used stays used.
    ///
    /// It holds for this process, until a reload changes what is listed for that tenant.
    pub fn set_tenant(&self, tenant: Tenant) -> Result<(), SettingError> {
        Tenant::check_all(std::slice::from_ref(&tenant))?;
        let (setup, is_priced) = (self.setup(), |it: &&Deployment| {
            it.endpoint.price().is_some()
        });
        match setup
            .catalog
            .everyone
            .deployments
            .iter()
            .find(|it| !is_priced(it))
        {
            Some(unpriced) if tenant.budget.is_some() => {
                Err(SettingError::new("price", PRICE_FOR_BUDGET).within(unpriced.provider()))
            }
            _ => {
                let (kept, _changing) = (&self.0.kept, lock(&self.0.changing));
                (kept.sharing).prepare(&setup.spend_home, tenant.has_long_budget())?;
                kept.tenants.set(tenant)
            }
        }
    }

    /// Counts a record from before a restart against its tenant's budget and the whole client's. See
    /// [`Budget::restore`].
    pub fn restore(&self, record: &Record) {
        let cost = record.usage.cost.unwrap_or(0.0);
        if let Some(budget) = self.budget_of(record.tenant.as_ref()) {
            budget.restore(record.at, cost - record.waived);
        }
        if let Some(budget) = self.overall_budget() {
            budget.restore(record.at, cost);
        }
    }

    /// Waits until the spend file or Redis has what every tenant has spent. Call it before the process exits.
    ///
    /// See [`Budget::flush`].
    pub async fn flush(&self) -> Result<(), Error> {
        let budgets = self.0.kept.tenants.budgets();
        let flushed = join_all(budgets.iter().map(Budget::flush)).await;
        flushed.into_iter().collect()
    }

    /// Takes a provider out of service, or puts it back. Its calls in flight finish.
    ///
    /// Unlike a circuit that is forced open, it raises no alert and does not count as down. It holds
    /// for this process, and through reloads.
    pub fn set_maintenance(&self, provider: &str, is_out: bool) -> Result<(), SettingError> {
        let _changing = lock(&self.0.changing);
        let setup = self.setup();
        let own = || setup.deployments().filter(|it| it.provider() == provider);
        let problem = "is not one of this client's";
        SettingError::check(own().next().is_some(), "provider", problem)?;
        for deployment in own() {
            deployment.maintenance().set(is_out);
            deployment.monitor.set_maintenance(is_out);
        }
        Ok(())
    }

    fn send_chat(&self, request: ChatRequest) -> ReplyFuture<ChatRequest> {
        (self.setup()).send_chat(request, |model| &model.chat, Demands::default())
    }

    fn send_deferrable(&self, request: ChatRequest, demands: Demands) -> ReplyFuture<ChatRequest> {
        (self.setup()).send_chat(request, |model| &model.deferrable_chat, demands)
    }

    fn send_stream(&self, request: StreamRequest) -> ReplyFuture<StreamRequest> {
        (self.setup()).send_chat(request, |model| &model.stream, Demands::default())
    }

    fn send_embeddings(&self, request: EmbeddingRequest) -> ReplyFuture<EmbeddingRequest> {
        self.setup().send_embeddings(request)
    }

    fn send_rerank(&self, request: RerankRequest) -> ReplyFuture<RerankRequest> {
        self.setup().send_rerank(request)
    }
}

macro_rules! service {
    ($request:ty => $reply:ty, $send:ident) => {
        impl Service<$request> for Client {
            type Response = $reply;
            type Error = Error;
            type Future = BoxFuture<'static, Result<$reply, Error>>;

            fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
                Poll::Ready(Ok(()))
            }

            fn call(&mut self, request: $request) -> Self::Future {
                self.$send(request)
            }
        }
    };
}

service!(ChatRequest => ChatReply, send_chat);
service!(StreamRequest => ChatStream, send_stream);
service!(EmbeddingRequest => EmbeddingReply, send_embeddings);
service!(RerankRequest => RerankReply, send_rerank);

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let providers: Vec<_> = self.providers().collect();
        f.debug_struct("Client")
            .field("providers", &providers)
            .finish_non_exhaustive()
    }
}

impl ClientBuilder {
    /// Reads the keys and builds the client, or names the setting that cannot work.
    pub fn build(self) -> Result<Client, SettingError> {
        Client::start(&self)
    }
}
