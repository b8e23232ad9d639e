//! Sends a request with a credential that can change, and once more if that one was stale.

use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderName, Request};
use tower_ai_core::{Error, Verdict};

use super::Endpoint;
use super::builder::secret_header;
use super::exchange::{FailedExchange, Sent};
use super::key::header_value;
use crate::credentials::Proof;
use crate::error::unsent;
use crate::inspect::Clock;
use crate::secrets::Secrets;
use crate::{Credentials, ProviderError};

pub(super) struct Signer {
    pub(super) credentials: Credentials,
    pub(super) key_header: HeaderName,
}

impl Signer {
    fn sign(&self, unsigned: &Request<Bytes>, proof: &Proof) -> Result<Request<Bytes>, Error> {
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

fn no_credential(reason: impl std::fmt::Display) -> Error {
    unsent(Verdict::Transient, format!("no credential: {reason}"))
}

/// Whether the provider may have refused the credential. Most use a 401, AWS a 403 and Gemini a 400.
fn is_about_credential(error: &Error) -> bool {
    let status = error.downcast_ref().and_then(ProviderError::status);
    match status.map(|status| status.as_u16()) {
        Some(401) => true,
        Some(400 | 403) => error.verdict() == Verdict::Unusable,
        _ => false,
    }
}

impl Endpoint {
    pub(super) async fn send_signed(
        &self,
        signer: &Signer,
        unsigned: Request<Bytes>,
        clock: Clock,
    ) -> Sent {
        let credentials = &signer.credentials;
        let issue = async |secrets: &Secrets| {
            let issued = clock.run(credentials.issue(&unsigned)).await?;
            issued.map_err(|error| no_credential(secrets.excerpt(&error.to_string())))
        };
        let send = async |proof: &Proof, known: &Secrets| {
            let request = signer.sign(&unsigned, proof)?;
            let secrets = Arc::new(known.and(request.headers()));
            let sent = self.transmit(request, Arc::clone(&secrets), clock).await;
            Ok::<_, FailedExchange>((sent, secrets))
        };

        let first = issue(&self.0.secrets).await?;
        let (refused, secrets) = match send(&first.credential.proof, &self.0.secrets).await? {
            (Err(refused), secrets) if is_about_credential(&refused.error) => (refused, secrets),
            (sent, _) => return sent,
        };
        credentials.refuse(&first);
        let second = issue(&secrets).await?;
        if second.credential.proof == first.credential.proof {
            return Err(refused);
        }
        send(&second.credential.proof, &secrets).await?.0
    }
}
