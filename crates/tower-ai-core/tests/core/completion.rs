use std::sync::mpsc::{Receiver, channel};

use tower_ai_core::{Completion, Outcome, Verdict};

fn listen(completion: &Completion) -> Receiver<Option<Verdict>> {
    let (sender, receiver) = channel();
    completion.on_end(move |outcome| sender.send(outcome.map(Outcome::verdict)).unwrap());
    receiver
}

#[test]
fn listeners_early_and_late_hear_the_verdict() {
    let (completer, completion) = Completion::channel();
    let early = [listen(&completion), listen(&completion.clone())];
    assert!(early[0].try_recv().is_err());
    completer.complete(Verdict::Transient);
    for listener in early.into_iter().chain([listen(&completion)]) {
        assert_eq!(listener.try_recv(), Ok(Some(Verdict::Transient)));
    }
}

#[test]
fn a_dropped_completer_is_an_abandoned_body() {
    let (completer, completion) = Completion::channel();
    let early = listen(&completion);
    drop(completer);
    assert_eq!(early.try_recv(), Ok(None));
    assert_eq!(listen(&completion).try_recv(), Ok(None));
}

#[test]
fn a_listener_may_add_another() {
    let (completer, completion) = Completion::channel();
    let (sender, receiver) = channel();
    let again = completion.clone();
    completion.on_end(move |_| sender.send(listen(&again).try_recv()).unwrap());
    completer.complete(Verdict::Success);
    assert_eq!(receiver.try_recv(), Ok(Ok(Some(Verdict::Success))));
}
