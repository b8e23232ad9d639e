//! The way to the `metrics` facade. Without that feature a meter is empty and does nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A metric's name, and its help text.
pub type Metric = (&'static str, &'static str);

/// One series of a metric.
///
/// It keeps the key and not the recorder's handle, so a recorder may be installed after it is made.
#[derive(Debug)]
pub struct Meter {
    #[cfg(feature = "metrics")]
    key: metrics::Key,
}

#[cfg(feature = "metrics")]
static METADATA: metrics::Metadata<'static> =
    metrics::Metadata::new("tower_ai", metrics::Level::INFO, None);

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
impl Meter {
    /// A series of the handle called `name`. It is a counter if the metric's name ends in `_total`,
    /// as Prometheus has it, and otherwise a gauge.
    pub fn new((metric, help): Metric, name: &Arc<str>, labels: &[(&'static str, &str)]) -> Self {
        #[cfg(feature = "metrics")]
        if metric.ends_with("_total") {
            metrics::describe_counter!(metric, help);
        } else {
            metrics::describe_gauge!(metric, help);
        }
        Self {
            #[cfg(feature = "metrics")]
            key: {
                let own = metrics::Label::new("name", Arc::clone(name));
                let label = |&(key, value): &(_, &str)| metrics::Label::new(key, value.to_owned());
                let labels = Vec::from_iter([own].into_iter().chain(labels.iter().map(label)));
                metrics::Key::from_parts(metric, labels).to_retained()
            },
        }
    }

    /// Adds one to a counter.
    #[inline]
    pub fn increment(&self) {
        #[cfg(feature = "metrics")]
        metrics::with_recorder(|recorder| recorder.register_counter(&self.key, &METADATA))
            .increment(1);
    }

    /// Sets a gauge.
    #[inline]
    pub fn set(&self, value: f64) {
        #[cfg(feature = "metrics")]
        metrics::with_recorder(|recorder| recorder.register_gauge(&self.key, &METADATA)).set(value);
    }
}

/// A count for a handle's status, which is also a [`Meter`]'s.
#[derive(Debug)]
pub struct Tally {
    count: AtomicU64,
    meter: Meter,
}

impl Tally {
    /// A count of zero, with the series of [`Meter::new`].
    pub fn new(metric: Metric, name: &Arc<str>, labels: &[(&'static str, &str)]) -> Self {
        Self {
            count: AtomicU64::new(0),
            meter: Meter::new(metric, name, labels),
        }
    }

    /// Adds one.
    pub fn increment(&self) {
        self.count.fetch_add(1, Relaxed);
        self.meter.increment();
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.count.load(Relaxed)
    }
}
