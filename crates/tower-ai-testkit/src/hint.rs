use std::time::Duration;

/// The headers that ask for `wait`, each rounded up.
pub(crate) fn headers(wait: Duration) -> [(&'static str, u64); 2] {
    let in_units_of = |nanos| u64::try_from(wait.as_nanos().div_ceil(nanos)).unwrap_or(u64::MAX);
    [
        ("retry-after", in_units_of(1_000_000_000)),
        ("retry-after-ms", in_units_of(1_000_000)),
    ]
}
