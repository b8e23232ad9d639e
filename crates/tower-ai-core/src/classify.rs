use std::fmt;
use std::marker::PhantomData;

use crate::kit::find_cause;
use crate::{BoxError, Completion, Deadline, DynError, Outcome, Repeat, Report, Verdict};

/// Tells the layers what a service's replies and errors mean. Give one value to all of them.
///
/// A classifier sees the innermost service's own reply or error, wherever the layer sits.
/// It sees the layers' timeouts too, as [`TimedOut`](crate::TimedOut), but never their rejections.
///
/// Ready-made: [`Plain`], [`on_error`], `http::Http`, and any closure from the result to a verdict,
/// whose types [`on_result`] spares you writing out.
///
/// Only [`response`](Self::response) is required. The other methods serve protocols whose messages
/// have room for more, as HTTP's have in their extensions.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot classify calls from `{Req}` to `{Res}`",
    label = "not a classifier for these calls",
    note = "give a closure as `on_result(|result: Result<&{Res}, _>| ..)`",
    note = "to classify errors alone, use `on_error(|error: &YourError| ..)`",
    note = "a classifier of your own type goes by value, so clone it instead of lending it"
)]
pub trait Classify<Req, Res> {
    /// Judges a reply.
    fn response(&self, response: &Res) -> Outcome;

    /// Judges an error. By default it is [`Verdict::Transient`].
    fn error(&self, error: &DynError) -> Outcome {
        let _ = error;
        Verdict::Transient.into()
    }

    /// Says what is wrong with a reply that is no success, for reports and errors.
    fn describe(&self, response: &Res) -> String {
        let _ = response;
        "the reply was a failure".to_owned()
    }

    /// The cause of the error that takes a failed reply's place, when a layer has to drop the reply
    /// to ask again. By default it is the reply's [description](Self::describe).
    fn to_error(&self, response: &Res) -> BoxError {
        self.describe(response).into()
    }

    /// Whether a request may be sent a second time. By default it may, unless a `Shield` cut it.
    ///
    /// Layers ask just before they would repeat it.
    fn repeat(&self, request: &Req) -> Repeat {
        let _ = request;
        Repeat::UnlessCut
    }

    /// The late verdict of a reply whose body is still arriving.
    fn completion<'a>(&self, response: &'a Res) -> Option<&'a Completion> {
        let _ = response;
        None
    }

    /// Where a reply keeps its [`Report`], made empty if it has none yet.
    fn report<'a>(&self, response: &'a mut Res) -> Option<&'a mut Report> {
        let _ = response;
        None
    }

    /// The deadline that a request carries itself.
    fn deadline(&self, request: &Req) -> Option<Deadline> {
        let _ = request;
        None
    }

    /// Stores a deadline in a request, so that it crosses tasks, as at tower's `Buffer`.
    fn set_deadline(&self, request: &mut Req, deadline: Deadline) {
        let _ = (request, deadline);
    }

    /// Whether this only stands in for a classifier that was not given.
    fn is_default(&self) -> bool {
        false
    }
}

/// The default classifier: any `Ok` is a success and any `Err` is [`Verdict::Transient`].
///
/// An error that a classifier further in has judged keeps that verdict.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain;

impl<Req, Res> Classify<Req, Res> for Plain {
    #[inline]
    fn response(&self, _: &Res) -> Outcome {
        Verdict::Success.into()
    }

    fn is_default(&self) -> bool {
        true
    }
}

#[diagnostic::do_not_recommend]
impl<F, O, Req, Res> Classify<Req, Res> for F
where
    F: Fn(Result<&Res, &DynError>) -> O,
    O: Into<Outcome>,
{
    fn response(&self, response: &Res) -> Outcome {
        self(Ok(response)).into()
    }

    fn error(&self, error: &DynError) -> Outcome {
        self(Err(error)).into()
    }
}

/// A classifier that judges replies as well as errors. It only helps rustc infer the closure's type.
///
/// ```
/// use tower_ai_core::{Classify, Verdict, on_result};
///
/// let classifier = on_result(|result: Result<&Vec<u8>, _>| match result {
///     Ok(bytes) if !bytes.is_empty() => Verdict::Success,
///     _ => Verdict::Transient,
/// });
/// # assert!(!Classify::<(), _>::response(&classifier, &Vec::new()).is_success());
/// ```
pub fn on_result<Res, F, O>(judge: F) -> F
where
    F: Fn(Result<&Res, &DynError>) -> O,
    O: Into<Outcome>,
{
    judge
}

/// A classifier that judges errors of type `E`, found anywhere in the `source()` chain.
///
/// Any `Ok` is a success, and an error of another type is [`Verdict::Transient`]. If the service
/// fails with `anyhow::Error`, pass that through [`Error::adopt`](crate::Error::adopt).
pub fn on_error<E, F, O>(judge: F) -> OnError<E, F>
where
    E: std::error::Error + 'static,
    F: Fn(&E) -> O,
    O: Into<Outcome>,
{
    OnError {
        judge,
        error: PhantomData,
    }
}

/// The classifier that [`on_error`] returns.
pub struct OnError<E, F = fn(&E) -> Verdict> {
    judge: F,
    error: PhantomData<fn(E)>,
}

impl<E, F, O, Req, Res> Classify<Req, Res> for OnError<E, F>
where
    E: std::error::Error + 'static,
    F: Fn(&E) -> O,
    O: Into<Outcome>,
{
    fn response(&self, _: &Res) -> Outcome {
        Verdict::Success.into()
    }

    fn error(&self, error: &DynError) -> Outcome {
        find_cause(error).map_or(Verdict::Transient.into(), |error| {
            (self.judge)(error).into()
        })
    }
}

/// A closure can be lent too, so `run_with(&classifier, ..)` works with [`on_result`] and [`on_error`] alike.
#[diagnostic::do_not_recommend]
impl<E, F, Req, Res> Classify<Req, Res> for &OnError<E, F>
where
    OnError<E, F>: Classify<Req, Res>,
{
    fn response(&self, response: &Res) -> Outcome {
        (**self).response(response)
    }

    fn error(&self, error: &DynError) -> Outcome {
        (**self).error(error)
    }
}

impl<E, F: Clone> Clone for OnError<E, F> {
    fn clone(&self) -> Self {
        Self {
            judge: self.judge.clone(),
            error: PhantomData,
        }
    }
}

impl<E, F: Copy> Copy for OnError<E, F> {}

impl<E, F> fmt::Debug for OnError<E, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnError").finish_non_exhaustive()
    }
}
