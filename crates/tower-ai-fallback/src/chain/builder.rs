use std::sync::{Arc, Mutex};

use tower_ai_core::kit::Spare;
use tower_ai_core::latency::Latency;
use tower_ai_core::{BoxError, Classify, Error, Plain, SettingError};
use tower_service::Service;

use super::member::{ChainInner, ChainMember};
use super::{Chain, ChainJournal, Repeats, Rivals, Route};

/// The members and settings of a [`Chain`].
///
/// ```
/// # use tower_ai_fallback::Chain;
/// # let [eu, us, local] = [tower::service_fn(|()| async { std::io::Result::Ok(()) }); 3];
/// let chain = Chain::builder()
///     .member("eu", eu).weight(3) // Three requests in four try this first,
///     .peer("us", us)             // and the rest try this first.
///     .member("local", local)     // Only when both fail.
///     .build()?;
/// # Ok::<(), tower_ai_fallback::SettingError>(())
/// ```
#[must_use]
pub struct ChainBuilder<Req, Res>(ChainInner<Req, Res>);

tower_ai_core::opaque_debug!(ChainBuilder<Req, Res>);

impl<Req, Res> ChainBuilder<Req, Res> {
    fn new() -> Self {
        let rng = Mutex::default();
        let name = "chain".into();
        Self(ChainInner {
            journal: ChainJournal::new(&name, [].iter()),
            name,
            members: Vec::new(),
            classifier: Box::new(Plain),
            route: None,
            seeks_second_opinion: false,
            rng,
        })
    }

    /// The name in its metrics. The default is `chain`.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.0.name = name.into();
        self
    }

    /// Adds a service, to be tried after those before it.
    pub fn member<S>(mut self, name: impl Into<Arc<str>>, service: S) -> Self
    where
        S: Service<Req, Response = Res, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        Req: Send + 'static,
    {
        let (rank, service) = (self.0.members.len(), Box::new(Spare::new(service)));
        self.0.members.push(ChainMember {
            name: name.into(),
            rank,
            weight: 1.into(),
            calls: None,
            rivals: None,
            repeats: None,
            service,
        });
        self
    }

    /// Adds a service as the equal of the one before it. Equals share traffic by weight.
    pub fn peer<S>(self, name: impl Into<Arc<str>>, service: S) -> Self
    where
        S: Service<Req, Response = Res, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        Req: Send + 'static,
    {
        let mut builder = self.member(name, service);
        if let [.., before, added] = builder.0.members.as_mut_slice() {
            added.rank = before.rank;
            (before.calls, added.calls) = (Some(0.into()), Some(0.into()));
        }
        builder
    }

    /// Sets the weight of the service just added, among its equals. The default is 1.
    ///
    /// One of weight 0 is asked only when its equals cannot answer.
    pub fn weight(mut self, weight: u32) -> Self {
        if let Some(added) = self.0.members.last_mut() {
            added.weight = weight.into();
        }
        self
    }

    /// Races the overdue calls of the service just added, in place of cutting them.
    pub fn rivals(mut self, rivals: Rivals) -> Self {
        if let Some(added) = self.0.members.last_mut() {
            added.rivals = Some(rivals);
        }
        self
    }

    /// Lets the service just added be asked again within a pass, if `pay` allows a further attempt
    /// after its failure, or beside its slow call. A `LatencyLayer` in it feeds `latency`.
    #[doc(hidden)]
    pub fn repeat_if(
        mut self,
        latency: Latency,
        pay: impl Fn(Option<&Error>) -> bool + Send + Sync + 'static,
    ) -> Self {
        if let Some(added) = self.0.members.last_mut() {
            let pay = Box::new(pay);
            added.repeats = Some(Repeats { latency, pay });
        }
        self
    }

    /// Sets what counts as a failure. By default any `Err` does.
    pub fn classifier(
        mut self,
        classifier: impl Classify<Req, Res> + Send + Sync + 'static,
    ) -> Self {
        self.0.classifier = Box::new(classifier);
        self
    }

    /// Whether a [tentative](tower_ai_core::Outcome::tentative) `Invalid`, such as a 400 in words
    /// that nobody knows, is put to the next member. By default it ends the chain.
    ///
    /// If that member refuses too, or nobody answers, the caller gets the first refusal. One backup's
    /// refusal while the preferred member is down counts as part of that outage.
    pub fn second_opinion(mut self, is_sought: bool) -> Self {
        self.0.seeks_second_opinion = is_sought;
        self
    }

    /// Says where a request keeps its [`Route`].
    pub fn route(mut self, route: impl Fn(&Req) -> Option<Route> + Send + Sync + 'static) -> Self {
        self.0.route = Some(Box::new(route));
        self
    }

    /// Makes the choice among equals repeatable.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.rng = Mutex::new(fastrand::Rng::with_seed(seed));
        self
    }

    /// Builds the chain, or names the setting that cannot work.
    pub fn build(mut self) -> Result<Chain<Req, Res>, SettingError> {
        let members = &self.0.members;
        SettingError::check(!members.is_empty(), "member", "must be given at least once")?;
        for (at, ChainMember { name, .. }) in members.iter().enumerate() {
            let unique = members[..at].iter().all(|earlier| earlier.name != *name);
            SettingError::check(unique, "name", "is used twice").map_err(|it| it.within(name))?;
        }
        self.0.journal = ChainJournal::new(&self.0.name, members.iter().map(|it| &it.name));
        Ok(Chain(Arc::new(self.0)))
    }
}

impl<Req, Res> Chain<Req, Res> {
    /// A chain with no members yet.
    pub fn builder() -> ChainBuilder<Req, Res> {
        ChainBuilder::new()
    }
}
