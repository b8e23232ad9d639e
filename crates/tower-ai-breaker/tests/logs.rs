//! A binary of its own, since `tracing` caches for the whole process whether anyone listens.

use std::fmt::Debug;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use tower_ai_breaker::{Breaker, Verdict};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

struct Lines(Sender<String>);

impl Subscriber for Lines {
    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            line += &format!(" {field}={value:?}");
        });
        self.0.send(line).unwrap();
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("spans are not enabled")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[tokio::test(start_paused = true)]
async fn opening_is_a_warning_and_other_transitions_are_information() {
    let (sender, lines) = channel();
    tracing::subscriber::set_global_default(Lines(sender)).unwrap();

    let breaker = Breaker::new("db");
    breaker.trip(Duration::from_secs(5));
    tokio::time::advance(Duration::from_secs(5)).await;
    for _ in 0..2 {
        breaker.try_acquire().unwrap().record(Verdict::Success);
    }
    assert_eq!(
        lines.try_iter().collect::<Vec<_>>(),
        [
            r#"WARN message=circuit opened circuit="db" from=closed to=open cause=Manual open_for=Some(5s)"#,
            r#"INFO message=circuit changed state circuit="db" from=open to=half-open cause=OpenTimeOver"#,
            r#"INFO message=circuit changed state circuit="db" from=half-open to=closed cause=Recovered"#,
        ]
    );
}
