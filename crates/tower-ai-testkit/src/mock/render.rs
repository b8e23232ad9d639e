//! Turns a scripted reply into an HTTP response.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response, StatusCode};

use super::dialect::Events;
use super::dialect::common::{MockDialect, MockError, MockRoute};
use super::reply::ReplyKind;
use super::{Ending, InFlight, MockBody, Received, Reply};

enum Payload {
    Whole(Bytes),
    Stream(Events, Ending),
}

pub(super) async fn respond(
    request: &Received,
    mut reply: Reply,
    in_flight: InFlight,
) -> io::Result<Response<MockBody>> {
    let (dialect, route) = MockDialect::of(&request.path);
    let tokens = reply.tokens(request);
    let whole = |json: serde_json::Value| Payload::Whole(json.to_string().into());
    let objection = (reply.checks_history && route == Some(MockRoute::Chat))
        .then(|| dialect.check_history(request));
    let mut refuse = |refusal| {
        reply.headers.splice(..0, dialect.hint_headers(refusal));
        let (status, body) = dialect.error(refusal);
        (status, whole(body))
    };
    let (status, payload) = match reply.kind {
        ReplyKind::Hang => std::future::pending().await,
        ReplyKind::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
        ReplyKind::Computed(_) => unreachable!("replies are resolved before they are charged"),
        ReplyKind::Raw(status, body) => (status, Payload::Whole(body)),
        ReplyKind::Chunks(chunks, ending) => (200, Payload::Stream(Events::raw(&chunks), ending)),
        ReplyKind::Refusal(refusal) => refuse(refusal),
        ReplyKind::Answer(answer) => match (route, objection) {
            (None, _) => refuse(MockError::Status(404)),
            _ if !request.body.is_object() => refuse(MockError::Status(400)),
            (_, Some(Err(problem))) => (400, whole(dialect.objection(&problem))),
            (Some(MockRoute::Embed), _) => (200, whole(dialect.embeddings(request, tokens))),
            (Some(MockRoute::Chat), _) if request.is_stream() => {
                let events = dialect.stream(request, &answer, &reply.thinking, tokens);
                (200, Payload::Stream(events, Ending::Clean))
            }
            (Some(MockRoute::Chat), _) => (
                200,
                whole(dialect.chat(request, &answer, &reply.thinking, tokens)),
            ),
        },
    };

    let content_type = match payload {
        Payload::Whole(_) => "application/json",
        Payload::Stream(..) => "text/event-stream",
    };
    let length = match (&payload, reply.break_after) {
        (Payload::Whole(body), None) => Some(body.len()),
        _ => None,
    };
    let (chunks, ending) = match (payload, reply.break_after) {
        (Payload::Whole(body), None) => (vec![(Duration::ZERO, body)], Ending::Clean),
        (Payload::Whole(body), Some((_, ending))) => {
            (vec![(Duration::ZERO, body.slice(..body.len() / 2))], ending)
        }
        (Payload::Stream(events, ending), None) => (events.all(), ending),
        (Payload::Stream(events, _), Some((pieces, ending))) => (events.first(pieces), ending),
    };

    let mut response = Response::new(MockBody::new(chunks, length, reply.gap, ending, in_flight));
    *response.status_mut() = StatusCode::from_u16(status).map_err(io::Error::other)?;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    for (name, value) in reply.headers {
        let name = HeaderName::try_from(name).map_err(io::Error::other)?;
        headers.insert(name, value.try_into().map_err(io::Error::other)?);
    }
    Ok(response)
}
