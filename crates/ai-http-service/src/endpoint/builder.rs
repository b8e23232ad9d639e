use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body::Body;
use http_body_util::Full;
use serde_json::Value;
use tower_ai_core::{BoxError, SettingError, opaque_debug};
use tower_service::Service;

use super::answerer::{Answerer, answerer};
use super::key::{KeySetting, OpenedKey, header_value};
use super::key_file::KeyFile;
use super::sender::{SendFn, sender};
use super::signer::{Signer, secret_header};
use super::{Endpoint, EndpointInner};
use crate::dialect::vertex;
use crate::fields::{CAP_NAMES, Fields};
use crate::inspect::InspectRules;
use crate::quirks::{Host, Memory};
use crate::secrets::Secrets;
use crate::{Api, ChatReply, ChatRequest, Credentials, Price, SizeLimits, Timeouts, Transport};

/// The settings of an [`Endpoint`].
#[derive(Clone)]
#[must_use]
pub struct EndpointBuilder {
    name: String,
    api: Api,
    base_url: String,
    model: String,
    embedding_model: Option<String>,
    key: Option<KeySetting>,
    key_header: Option<String>,
    headers: Vec<(String, String)>,
    query: Vec<(String, String)>,
    params: Fields,
    drop_params: Vec<String>,
    host_rules: Option<String>,
    max_output_tokens: Option<u32>,
    cap_field: Option<String>,
    rules: InspectRules,
    sender: Option<SendFn>,
    answerer: Option<Answerer>,
}

opaque_debug!(EndpointBuilder);

impl EndpointBuilder {
    pub(super) fn new(name: String, api: Api, base_url: String, model: String) -> Self {
        Self {
            name,
            api,
            base_url,
            model,
            embedding_model: None,
            key: None,
            key_header: None,
            headers: Vec::new(),
            query: Vec::new(),
            params: Fields::default(),
            drop_params: Vec::new(),
            host_rules: None,
            max_output_tokens: None,
            cap_field: None,
            rules: InspectRules::default(),
            sender: None,
            answerer: None,
        }
    }

    pub(super) fn of_service<S>(name: String, service: S) -> Self
    where
        S: Service<ChatRequest, Response = ChatReply, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        Self {
            answerer: Some(answerer(service)),
            // Nothing is ever sent, so no real transport is built.
            sender: Some(Arc::new(|_| {
                Box::pin(std::future::ready(
                    Err("this endpoint has no server".into()),
                ))
            })),
            ..Self::new(
                name.clone(),
                Api::OpenAi,
                "http://service.invalid".into(),
                name,
            )
        }
    }

    /// Changes the name that replies give as their source.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Changes the API that it speaks.
    pub fn api(mut self, api: Api) -> Self {
        self.api = api;
        self
    }

    /// Takes the API, address, key and transport of `account`, and adds to its headers and query.
    pub fn on_account(self, account: &Self) -> Self {
        let account = account.clone();
        Self {
            api: account.api,
            base_url: account.base_url,
            key: account.key,
            key_header: self.key_header.or(account.key_header),
            headers: [account.headers, self.headers].concat(),
            query: [account.query, self.query].concat(),
            host_rules: self.host_rules.or(account.host_rules),
            sender: account.sender,
            ..self
        }
    }

    /// The name of the setting that gave it a key, if one did.
    #[doc(hidden)]
    pub fn key_setting(&self) -> Option<&'static str> {
        self.key.as_ref().map(KeySetting::setting)
    }

    /// Reads the key from this environment variable, when the endpoint is built.
    pub fn key_from_env(mut self, variable: impl Into<String>) -> Self {
        self.key = Some(KeySetting::FromEnv(variable.into()));
        self
    }

    /// Sets the key. By default none is sent, as suits a local server.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(KeySetting::Given(key.into()));
        self
    }

    /// Reads the key from this file: when the endpoint is built, every 5 s that it is in use, and
    /// when the provider refuses the key. While the file is missing or empty, the last key is used.
    pub fn key_from_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.key = Some(KeySetting::File(KeyFile::new(path.into())));
        self
    }

    /// Gets tokens or signatures from an async source, in place of a key.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.key = Some(KeySetting::Source(credentials));
        self
    }

    /// Sends the key in this header, such as Azure's `api-key`, in place of the API's usual one.
    pub fn key_header(mut self, name: impl Into<String>) -> Self {
        self.key_header = Some(name.into());
        self
    }

    /// Sets a header on every request. Its value is treated as a secret.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Adds to every request's query, as Azure's `api-version`. Its value is treated as a secret.
    pub fn query(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// Sets a field for chat requests that do not have it.
    ///
    /// OpenAI's names are translated for the other APIs, and any other name is sent as it is.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.params.set(name, &value.into());
        self
    }

    /// Leaves these fields out of every chat request, with a warning on the reply.
    ///
    /// Use it for a field that the provider refuses, or that would make a request `Unfit` for it.
    /// An output cap is still sent if the API, a `max_cost` or a budget needs one.
    pub fn drop_params(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.drop_params.extend(names.into_iter().map(Into::into));
        self
    }

    /// Follows the rules of a well-known OpenAI-compatible host, for one that is behind a relay.
    ///
    /// The names are `openai`, `azure`, `deepseek`, `mistral`, `groq`, `cerebras`, `openrouter`,
    /// `google` and `none`. The default goes by the base URL.
    pub fn host_rules(mut self, host: impl Into<String>) -> Self {
        self.host_rules = Some(host.into());
        self
    }

    /// Sets the output cap of a request that has none, where the API, a `max_cost` or a budget calls
    /// for one. Unset, it [follows the money left](Endpoint::output_cap).
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.max_output_tokens = Some(tokens);
        self
    }

    /// Names the output cap of an OpenAI-compatible provider.
    ///
    /// The default is `max_completion_tokens` on OpenAI's and Azure's hosts, else `max_tokens`.
    pub fn output_cap_field(mut self, name: impl Into<String>) -> Self {
        self.cap_field = Some(name.into());
        self
    }

    /// Sets the model for embeddings. The default is the endpoint's model.
    pub fn embedding_model(mut self, model: impl Into<String>) -> Self {
        self.embedding_model = Some(model.into());
        self
    }

    /// Sets the price from which usage gets its cost.
    pub fn price(mut self, price: impl Into<Option<Price>>) -> Self {
        self.rules.price = price.into();
        self
    }

    /// Sets the timeouts.
    pub fn timeouts(mut self, timeouts: Timeouts) -> Self {
        self.rules.timeouts = timeouts;
        self
    }

    /// Sets the size limits.
    pub fn size_limits(mut self, limits: SizeLimits) -> Self {
        self.rules.limits = limits;
        self
    }

    /// Sends requests through `service`, in place of a default [`Transport`].
    pub fn transport<S, B>(mut self, service: S) -> Self
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        B: Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        self.sender = Some(sender(service));
        self
    }

    /// Checks the settings and reads the key. An error's setting starts with the endpoint's name.
    pub fn build(self) -> Result<Endpoint, SettingError> {
        SettingError::check(!self.name.trim().is_empty(), "name", "must not be empty")?;
        let name = self.name.clone();
        self.assemble()
            .map(Arc::new)
            .map(Endpoint)
            .map_err(|error| error.within(&name))
    }

    fn assemble(self) -> Result<EndpointInner, SettingError> {
        let model = self.model.trim();
        let embedding_model = self.embedding_model.as_deref().map_or(model, str::trim);
        SettingError::check(!model.is_empty(), "model", "must not be empty")?;
        SettingError::check(
            !embedding_model.is_empty(),
            "embedding_model",
            "must not be empty",
        )?;
        SettingError::check(
            self.max_output_tokens != Some(0),
            "max_output_tokens",
            "must be at least 1",
        )?;
        self.check_params()?;
        self.rules.timeouts.check()?;
        self.rules.limits.check()?;
        self.rules.price.as_ref().map_or(Ok(()), Price::check)?;

        let paths = match self.is_on_vertex() {
            true => vertex::paths(model),
            false => self.api.dialect().paths(model, embedding_model),
        };
        let [chat, stream, embeddings] = paths.map(|path| self.uri(&path));
        let (chat, mut headers) = (chat?, self.all_headers()?);
        let signer = self.authorize(&mut headers)?;
        let host = match &self.host_rules {
            Some(name) => Host::named(name)?,
            None => Host::at(chat.host().unwrap_or_default()),
        };
        // A host's other APIs have rules of their own.
        let speaks_openai = matches!(self.api, Api::OpenAi | Api::Responses);
        let quirks = host.filter(|_| speaks_openai).map(Host::quirks);
        Ok(EndpointInner {
            host: host.map(|host| host.name),
            quirks: Mutex::new(Memory::new(quirks.unwrap_or_default())),
            is_on_vertex: self.is_on_vertex(),
            signer,
            key_file: self.key.as_ref().and_then(KeySetting::file),
            base_has_operation: self.base_has_operation(),
            name: self.name.as_str().into(),
            api: self.api,
            model: model.into(),
            embedding_model: embedding_model.into(),
            secrets: Arc::new(Secrets::of(&chat, &headers)),
            cap_field: self
                .cap_field
                .clone()
                .unwrap_or_else(|| self.usual_cap_field(host).into()),
            chat,
            stream: stream?,
            rerank: self.uri("rerank")?,
            embeddings: embeddings?,
            headers,
            params: self.params,
            drop_params: self.drop_params,
            max_output_tokens: self.max_output_tokens,
            rules: self.rules,
            sender: self
                .sender
                .map_or_else(|| Transport::builder().build().map(sender), Ok)?,
            answerer: self.answerer,
        })
    }

    fn check_params(&self) -> Result<(), SettingError> {
        for (name, _) in self.params.iter() {
            let setting = format!("params.{name}");
            let reserved = ["messages", "model", "stream"].contains(&name);
            SettingError::check(!reserved, &setting, "is set by the endpoint itself")?;
            let valid = !CAP_NAMES.contains(&name) || self.params.get::<u32>(name).is_some();
            SettingError::check(valid, &setting, "must be a whole number")?;
        }
        let is_needed = |name: &String| ["messages", "model", "stream"].contains(&&**name);
        let problem = "must not list `messages`, `model` or `stream`";
        SettingError::check(
            !self.drop_params.iter().any(is_needed),
            "drop_params",
            problem,
        )?;
        Ok(())
    }

    /// Whether the base URL goes on past the API's root, as when a whole URL was pasted.
    fn base_has_operation(&self) -> bool {
        let path = self.base_url.split('?').next().unwrap_or_default();
        let last = path.trim().trim_end_matches('/').rsplit(['/', ':']).next();
        let operations = [
            "completions",
            "responses",
            "messages",
            "embeddings",
            "generateContent",
        ];
        last.is_some_and(|last| operations.contains(&last))
    }

    fn usual_cap_field(&self, host: Option<&Host>) -> &'static str {
        let [newer, older] = CAP_NAMES;
        if host.is_some_and(|host| host.has_newer_cap) || self.params.0.contains_key(newer) {
            newer
        } else {
            older
        }
    }

    /// No error quotes the URL, which may hold a key.
    fn uri(&self, path: &str) -> Result<Uri, SettingError> {
        let problem = "must be an http or https URL, such as https://api.openai.com/v1";
        let base: Uri = self
            .base_url
            .trim()
            .parse()
            .map_err(|_| SettingError::new("base_url", problem))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (base.scheme_str(), base.authority())
        else {
            return Err(SettingError::new("base_url", problem));
        };
        let anonymous = !authority.as_str().contains('@');
        SettingError::check(
            anonymous,
            "base_url",
            "must not hold a password: use a key or a header",
        )?;
        let has_port = authority.as_str() != authority.host();
        let reachable = !authority.host().is_empty() && has_port == authority.port_u16().is_some();
        SettingError::check(
            reachable,
            "base_url",
            "must have a host, and a port up to 65535 if any",
        )?;

        let mut url = format!(
            "{scheme}://{authority}{}/{path}",
            base.path().trim_end_matches('/')
        );
        let added = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.query)
            .finish();
        for query in [base.query().unwrap_or_default(), &added] {
            if !query.is_empty() {
                url = format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' });
            }
        }
        url.parse()
            .map_err(|_| SettingError::new("model", "must be fit for a URL's path"))
    }

    fn all_headers(&self) -> Result<HeaderMap, SettingError> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some((name, value)) = self.api.dialect().version_header() {
            headers.insert(name, HeaderValue::from_static(value));
        }
        for (name, value) in &self.headers {
            let (name, value) = secret_header("headers", name, value.trim())?;
            headers.insert(name, value);
        }
        Ok(headers)
    }

    /// Puts a fixed key among `headers`, or returns what will add a changing one to each request.
    fn authorize(&self, headers: &mut HeaderMap) -> Result<Option<Signer>, SettingError> {
        let name = match &self.key_header {
            Some(name) => name,
            None if self.is_on_vertex() => "authorization",
            None => self.api.dialect().key_header(),
        };
        let header = |key: &str| secret_header("key_header", name, &header_value(name, key));
        match self.key.as_ref().map(KeySetting::open).transpose()? {
            Some(OpenedKey::Changing(credentials)) => {
                let (key_header, _) = header("")?;
                return Ok(Some(Signer {
                    credentials,
                    key_header,
                }));
            }
            Some(OpenedKey::Fixed(key)) => {
                let (name, value) = header(&key)?;
                headers.insert(name, value);
            }
            None => {}
        }
        Ok(None)
    }

    fn is_on_vertex(&self) -> bool {
        self.api == Api::Anthropic && vertex::is_at(&self.base_url)
    }
}

impl Endpoint {
    /// Starts an endpoint. `base_url` includes the version, as in `https://api.openai.com/v1`.
    pub fn builder(
        name: impl Into<String>,
        api: Api,
        base_url: impl Into<String>,
        model: impl Into<String>,
    ) -> EndpointBuilder {
        EndpointBuilder::new(name.into(), api, base_url.into(), model.into())
    }

    /// Starts an endpoint that `service` answers, such as a model in this process.
    ///
    /// Its price and its `reply` and `first_token` timeouts apply, and settings for HTTP do not. A
    /// stream is the whole reply at once, and embeddings are `Unfit`. The service's errors are
    /// `Transient`, unless they are an [`Error`](crate::Error) with another verdict.
    pub fn from_service<S>(name: impl Into<String>, service: S) -> EndpointBuilder
    where
        S: Service<ChatRequest, Response = ChatReply, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        EndpointBuilder::of_service(name.into(), service)
    }
}
