//! Claude on Google's Vertex AI, where the model is in the path and the version in the body.

pub(crate) const VERSION: &str = "vertex-2023-10-16";

/// It goes by the path, since Vertex has a host for each region, and relays have their own.
pub(crate) fn is_at(base_url: &str) -> bool {
    let path = base_url.split('?').next().unwrap_or_default();
    (path.trim().trim_end_matches('/')).ends_with("/publishers/anthropic")
}

/// The paths for chat, streams and embeddings, of which there are none.
pub(crate) fn paths(model: &str) -> [String; 3] {
    ["rawPredict", "streamRawPredict", "rawPredict"].map(|verb| format!("models/{model}:{verb}"))
}
