//! The code that a user brings: requests, errors, a classifier, services and functions.

use std::error::Error as StdError;
use std::fmt;
use std::future::poll_fn;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use tokio::time::sleep;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service};
use tower_ai::{Classify, DynError, Error, Outcome, Repeat, Shield, Verdict, on_error};

use crate::log::Log;
use crate::plan::time;

pub(crate) type Stack = BoxCloneSyncService<Request, u32, BoxError>;
pub(crate) type Reply = BoxFuture<'static, Result<u32, BoxError>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) id: u32,
    pub(crate) safety: Safety,
    /// The logged call that this one is made for.
    pub(crate) within: Option<usize>,
}

impl Request {
    /// The right answer. Some requests share one, so that a cache has something to serve.
    pub(crate) fn answer(&self) -> u32 {
        self.id % 7
    }
}

/// What the classifier says about repeating a request. It is also the classifier of `Shield::run`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Safety {
    Read,
    Write,
    /// Whatever `on_error` says.
    Unsaid,
}

impl Classify<(), u32> for Safety {
    fn response(&self, _: &u32) -> Outcome {
        Verdict::Success.into()
    }

    fn error(&self, error: &DynError) -> Outcome {
        Classify::<(), u32>::error(&on_error(Act::outcome), error)
    }

    fn repeat(&self, (): &()) -> Repeat {
        match self {
            Self::Read => Repeat::Always,
            Self::Write => Repeat::IfUnsent,
            Self::Unsaid => Classify::<(), u32>::repeat(&on_error(Act::outcome), &()),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Classifier;

impl Classify<Request, u32> for Classifier {
    fn response(&self, response: &u32) -> Outcome {
        Safety::Unsaid.response(response)
    }

    fn error(&self, error: &DynError) -> Outcome {
        Safety::Unsaid.error(error)
    }

    fn repeat(&self, request: &Request) -> Repeat {
        request.safety.repeat(&())
    }
}

/// What a service or a function does with a call, and the error of a service that fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Act {
    Work,
    Fail,
    CallInvalid,
    Throttle(Duration),
    RefuseToConnect,
    /// Fails in the end, so that every request can be expected to end.
    Hang,
}

pub(crate) const ACTS: [Act; 6] = [
    Act::Work,
    Act::Fail,
    Act::CallInvalid,
    Act::Throttle(Duration::ZERO),
    Act::RefuseToConnect,
    Act::Hang,
];

impl Act {
    fn outcome(&self) -> Outcome {
        match *self {
            Self::CallInvalid => Verdict::Invalid.into(),
            Self::Throttle(hint) => Outcome::new(Verdict::Throttled).with_retry_after(hint),
            Self::RefuseToConnect => Outcome::new(Verdict::Transient).unsent(),
            _ => Verdict::Transient.into(),
        }
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl StdError for Act {}

/// How a function passes on the error of what it called.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Passing {
    AsItIs,
    Adopted,
    Source,
    Text,
}

#[derive(Debug)]
struct Wrapper(BoxError);

impl fmt::Display for Wrapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the function failed")
    }
}

impl StdError for Wrapper {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}

pub(crate) fn find<E: StdError + 'static>(error: &BoxError) -> Option<&E> {
    let first: &(dyn StdError + 'static) = &**error;
    std::iter::successors(Some(first), |&error| error.source())
        .find_map(|error| error.downcast_ref())
}

pub(crate) fn send(mut stack: Stack, request: Request) -> Reply {
    Box::pin(async move {
        poll_fn(|cx| stack.poll_ready(cx)).await?;
        stack.call(request).await
    })
}

pub(crate) fn serve(log: &Log, weights: [u32; 6], rng: &Mutex<Rng>, request: Request) -> Reply {
    let rng = &mut *rng.lock().unwrap();
    let acts = ACTS
        .iter()
        .zip(weights)
        .flat_map(|(&act, weight)| vec![act; weight as usize]);
    let (act, latency) = match rng.choice(acts.collect::<Vec<_>>()).unwrap_or(Act::Work) {
        Act::Throttle(_) => (Act::Throttle(time(rng, 50, 7000)), time(rng, 0, 20)),
        Act::Hang => (Act::Hang, time(rng, 20_000, 200_000)),
        act => (act, time(rng, 0, 200) * rng.u32(..3)),
    };
    let log = log.clone();
    Box::pin(async move {
        log.act(request, act);
        sleep(latency).await;
        match act {
            Act::Work => Ok(request.answer()),
            act => Err(act.into()),
        }
    })
}

pub(crate) fn function(
    log: Log,
    inner: Stack,
    spawns: bool,
    is_guarded: bool,
    passing: Passing,
    request: Request,
) -> Reply {
    Box::pin(async move {
        log.act(request, Act::Work);
        let result = match spawns {
            true => log.spawn(send(inner, request)).await.unwrap(),
            false => send(inner, request).await,
        };
        // An error that no guard has seen is taken at its word, so it must not deny the effect above.
        let denies_effect = |error: &BoxError| {
            !is_guarded
                && find::<Error>(error).is_none()
                && find(error) == Some(&Act::RefuseToConnect)
        };
        result.map_err(|error| match passing {
            _ if denies_effect(&error) => Act::Fail.into(),
            Passing::AsItIs => error,
            Passing::Adopted => Error::adopt(error).into(),
            Passing::Source => Wrapper(error).into(),
            Passing::Text => error.to_string().into(),
        })
    })
}

pub(crate) fn run(shield: Shield, inner: Stack, request: Request) -> Reply {
    Box::pin(async move {
        let shield = shield.classifier(request.safety);
        let result = shield.run(|| send(inner.clone(), request)).await;
        result.map_err(|failure| match request.id % 2 {
            0 => failure.flatten(),
            _ => failure.into(),
        })
    })
}
