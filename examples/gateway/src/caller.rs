//! Who may call, and which tenant each caller is.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_ai::Config;
use tower_ai::ai::RequestOptions;
use tower_ai_serve::refusal;

const NO_TOKEN_FOR_PAGE: &str = "missing or wrong bearer token; to sign in from a browser, start the gateway with --operator-token-env";

/// The name that the caller's token was given, or else a hash of the token, or with none `anonymous`.
#[derive(Clone, PartialEq)]
pub(crate) struct Tenant(pub(crate) String);

/// Marks a request whose token was required and right. Any other caller counts as an operator.
#[derive(Clone, Copy)]
pub(crate) struct Checked;

impl Tenant {
    fn unnamed(token: &[u8]) -> Self {
        Self(match token.trim_ascii() {
            b"" => "anonymous".into(),
            _ => digest(token).map(|byte| format!("{byte:02x}")).concat(),
        })
    }
}

fn digest(token: &[u8]) -> [u8; 32] {
    Sha256::digest(token.trim_ascii()).into()
}

/// The accepted tokens, as digests so that comparing them hides their lengths too.
#[derive(Clone, Default)]
pub(crate) struct Tokens(Arc<Vec<([u8; 32], Tenant)>>);

impl Tokens {
    /// Each of `flags` is `VARIABLE` or `TENANT=VARIABLE`. With none, anyone may call.
    pub(crate) fn from_env(flags: &[String]) -> anyhow::Result<Self> {
        let mut tokens = Self::default();
        for flag in flags {
            let (name, variable) = match flag.rsplit_once('=') {
                Some((name, variable)) => (Some(name.trim()), variable.trim()),
                None => (None, &**flag),
            };
            anyhow::ensure!(name != Some(""), "{variable} has an empty tenant's name");
            let token = std::env::var(variable).unwrap_or_default();
            let token = token.trim().as_bytes();
            anyhow::ensure!(!token.is_empty(), "{variable} holds no token");
            let tenant = name.map_or_else(|| Tenant::unnamed(token), |it| Tenant(it.into()));
            let is_its_own = tokens.owner(token).is_none_or(|owner| *owner == tenant);
            anyhow::ensure!(is_its_own, "{variable} holds another tenant's token");
            Arc::make_mut(&mut tokens.0).push((digest(token), tenant));
        }
        Ok(tokens)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn names_several_tenants(&self) -> bool {
        self.0.windows(2).any(|pair| pair[0].1 != pair[1].1)
    }

    /// A tenant whose name is nearly that of a `[[tenant]]` would silently go without its limits.
    pub(crate) fn check_spelling(&self, config: &Config) -> anyhow::Result<()> {
        for (_, Tenant(name)) in &*self.0 {
            let is_like = |listed: &&str| listed.trim().to_lowercase() == name.to_lowercase();
            let alike: Vec<_> = config.tenants().filter(is_like).collect();
            if let (Some(listed), false) = (alike.first(), alike.contains(&&**name)) {
                anyhow::bail!(
                    "--token-env names the tenant {name:?}, which the config spells {listed:?}"
                );
            }
        }
        Ok(())
    }

    pub(crate) fn has(&self, token: &[u8]) -> bool {
        self.owner(token).is_some()
    }

    fn owner(&self, token: &[u8]) -> Option<&Tenant> {
        let given = digest(token);
        let mut tokens = self.0.iter();
        tokens.find_map(|(known, tenant)| bool::from(known.ct_eq(&given)).then_some(tenant))
    }

    /// Takes the token out of `headers`. Anthropic's SDKs send it in `x-api-key`, and may send both.
    fn tenant(&self, headers: &mut HeaderMap) -> Option<Tenant> {
        let (authorization, key) = (headers.remove(AUTHORIZATION), headers.remove("x-api-key"));
        let [authorization, key] = [&authorization, &key].map(|it| Some(it.as_ref()?.as_bytes()));
        let bearer = authorization.and_then(|it| it.split_at_checked("bearer ".len()));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        let mut tokens = bearer.map(|(_, token)| token).into_iter().chain(key);
        match self.is_empty() {
            true => Some(Tenant::unnamed(
                tokens.next().or(authorization).unwrap_or_default(),
            )),
            false => tokens.find_map(|token| self.owner(token)).cloned(),
        }
    }
}

/// Checks the token before any body is read, and leaves a [`Tenant`] in its place.
pub(crate) async fn admit(
    State(tokens): State<Tokens>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(tenant) = tokens.tenant(request.headers_mut()) else {
        let problem = match request.uri().path() {
            "/health" => NO_TOKEN_FOR_PAGE,
            _ => "missing or wrong bearer token or `x-api-key`",
        };
        let error = refusal(&request, StatusCode::UNAUTHORIZED, problem);
        return ([(WWW_AUTHENTICATE, "Bearer")], error).into_response();
    };
    let mut options = RequestOptions::default();
    (options.tenant, options.is_tenant_unchecked) = (Some(tenant.0.clone()), tokens.is_empty());
    request.extensions_mut().insert(options);
    request.extensions_mut().insert(tenant.clone());
    if !tokens.is_empty() {
        request.extensions_mut().insert(Checked);
    }
    (Extension(tenant), next.run(request).await).into_response()
}
