//! Puts a credential that can change on a request.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Request};
use tower_ai_core::{Error, SettingError, Verdict};

use super::key::header_value;
use crate::Credentials;
use crate::credentials::Proof;
use crate::error::unsent;

pub(super) struct Signer {
    pub(super) credentials: Credentials,
    pub(super) key_header: HeaderName,
}

impl Signer {
    pub(super) fn sign(
        &self,
        unsigned: &Request<Bytes>,
        proof: &Proof,
    ) -> Result<Request<Bytes>, Error> {
        let mut request = unsigned.clone();
        let (name, secret) = match proof {
            Proof::Key(key) => (&self.key_header, key),
            Proof::Bearer(token) => (&AUTHORIZATION, token),
            Proof::Headers(headers) => {
                let mut headers = headers.clone();
                headers.values_mut().for_each(|it| it.set_sensitive(true));
                request.headers_mut().extend(headers);
                return Ok(request);
            }
        };
        let value = header_value(name.as_str(), secret);
        let (name, value) =
            secret_header("credentials", name.as_str(), &value).map_err(no_credential)?;
        request.headers_mut().insert(name, value);
        Ok(request)
    }
}

pub(super) fn no_credential(reason: impl std::fmt::Display) -> Error {
    unsent(Verdict::Transient, format!("no credential: {reason}"))
}

pub(super) fn secret_header(
    setting: &str,
    name: &str,
    value: &str,
) -> Result<(HeaderName, HeaderValue), SettingError> {
    let name: HeaderName = name
        .parse()
        .map_err(|_| SettingError::new(setting, "has a name that no header can have"))?;
    let problem = || format!("has a value for `{name}` that no header can have");
    let mut value: HeaderValue = value
        .parse()
        .map_err(|_| SettingError::new(setting, problem()))?;
    value.set_sensitive(true);
    Ok((name, value))
}
