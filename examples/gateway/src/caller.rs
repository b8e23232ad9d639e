//! Who may call, and whose cached answers they get.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use crate::error::ApiError;

/// A hash of the caller's `Authorization` header.
#[derive(Clone)]
pub(crate) struct Tenant(pub(crate) String);

/// The accepted tokens, as digests so that comparing them hides their lengths too.
#[derive(Clone)]
pub(crate) struct Tokens(Arc<[[u8; 32]]>);

impl Tokens {
    /// With no variables, anyone may call.
    pub(crate) fn from_env(variables: &[String]) -> anyhow::Result<Self> {
        let digests = variables.iter().map(|variable| {
            let token = std::env::var(variable).unwrap_or_default();
            let token = token.trim();
            anyhow::ensure!(!token.is_empty(), "{variable} holds no token");
            Ok(Sha256::digest(token).into())
        });
        Ok(Self(digests.collect::<Result<_, _>>()?))
    }

    fn accept(&self, authorization: &[u8]) -> bool {
        let token = match authorization.split_at_checked("bearer ".len()) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token,
            _ => &[],
        };
        self.0.is_empty() || self.has(token)
    }

    pub(crate) fn has(&self, token: &[u8]) -> bool {
        let given = Sha256::digest(token.trim_ascii());
        let matches = self.0.iter().map(|known| known.ct_eq(&given));
        matches.fold(Choice::from(0), |any, one| any | one).into()
    }
}

/// Checks the token before any body is read, and leaves a [`Tenant`] in the header's place.
pub(crate) async fn admit(
    State(tokens): State<Tokens>,
    mut request: Request,
    next: Next,
) -> Response {
    let header = request.headers_mut().remove(AUTHORIZATION);
    let authorization = header.as_ref().map_or(&[][..], |value| value.as_bytes());
    if !tokens.accept(authorization) {
        let error = ApiError::new(StatusCode::UNAUTHORIZED, "missing or wrong bearer token");
        return ([(WWW_AUTHENTICATE, "Bearer")], error).into_response();
    }
    let digest = Sha256::digest(authorization);
    let hex = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    request.extensions_mut().insert(Tenant(hex));
    next.run(request).await
}
