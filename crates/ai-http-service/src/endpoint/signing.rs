//! Sends a request with a credential that can change, and once more if that one was stale.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use tower_ai_core::{Error, Verdict};

use super::Endpoint;
use super::exchange::{FailedExchange, Sent};
use super::signer::{Signer, no_credential};
use crate::ProviderError;
use crate::credentials::Proof;
use crate::inspect::Clock;
use crate::secrets::Secrets;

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
