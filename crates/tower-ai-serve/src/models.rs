//! The names that `model` takes.

use http::Response;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tower_ai::Client;

use crate::error::ApiError;
use crate::response::{ServiceBody, json};
use crate::route::Protocol;

pub(crate) fn list(client: &Client, protocol: Protocol) -> Response<ServiceBody> {
    let names = client.models();
    let data = Vec::from_iter(names.iter().map(|name| describe(name, protocol)));
    let list = match protocol {
        Protocol::Messages => {
            json!({"data": data, "has_more": false, "first_id": names.first(), "last_id": names.last()})
        }
        _ => json!({"object": "list", "data": data}),
    };
    json(list.to_string())
}

pub(crate) fn one(
    client: &Client,
    in_path: &str,
    protocol: Protocol,
) -> Result<Response<ServiceBody>, ApiError> {
    let name = percent_decode_str(in_path).decode_utf8_lossy();
    match client.models().iter().any(|known| *known == name) {
        true => Ok(json(describe(&name, protocol).to_string())),
        false => Err(ApiError::unknown_model()),
    }
}

fn describe(name: &str, protocol: Protocol) -> Value {
    match protocol {
        Protocol::Messages => {
            json!({"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"})
        }
        _ => json!({"id": name, "object": "model", "created": 0, "owned_by": "gateway"}),
    }
}
