//! How a limiter, which cannot see into a response, learns when its body ends.
//!
//! `RespondLayer` offers a [`Completion`] while it polls the layers beneath, and hangs the other end
//! on the body of the response that this poll gives. If it gives none, as when a layer between them
//! throws the response away and asks again, the completion ends at once.

use std::cell::RefCell;

use crate::{Completer, Completion, Context};

thread_local! {
    // Apart from the context's, whose every use would otherwise check on a destructor.
    static OFFERED: RefCell<Option<BodyEnd>> = const { RefCell::new(None) };
}

/// The end of the body of one request's response.
#[derive(Debug)]
pub struct BodyEnd {
    request: u64,
    /// Made when it is first asked for.
    channel: Option<(Completer, Completion)>,
}

impl BodyEnd {
    /// Runs `poll`, and gives what to drop when the body ends, if a layer asked to be told.
    pub fn offer<T>(context: Context, poll: impl FnOnce() -> T) -> (T, Option<Completer>) {
        struct Restore(Option<BodyEnd>);

        impl Drop for Restore {
            fn drop(&mut self) {
                drop(OFFERED.replace(self.0.take()));
            }
        }

        let (request, channel) = (context.request(), None);
        let _restore = Restore(OFFERED.replace(Some(Self { request, channel })));
        let polled = poll();
        let channel = OFFERED.take().and_then(|offer| offer.channel);
        (polled, channel.map(|(completer, _)| completer))
    }

    /// The completion, if a layer above in `context`'s stack offers one.
    pub fn of(context: &Context) -> Option<Completion> {
        OFFERED.with_borrow_mut(|offer| {
            let offer = offer
                .as_mut()
                .filter(|it| it.request == context.request())?;
            Some(
                offer
                    .channel
                    .get_or_insert_with(Completion::channel)
                    .1
                    .clone(),
            )
        })
    }
}
