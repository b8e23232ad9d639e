//! Figures as people read them.

use std::time::{Duration, SystemTime};

/// `value` to at most `decimals` places, without trailing zeros.
fn trimmed(value: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (value * scale).round() / scale
}

pub(crate) fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{} ms", trimmed(seconds * 1e3, 2)),
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..100.0 => format!("{} s", trimmed(seconds, 1)),
        _ => rough_length(time.as_secs()),
    }
}

/// A long time, roughly.
pub(crate) fn rough_length(seconds: u64) -> String {
    match seconds {
        ..100 => format!("{seconds} s"),
        100..6000 => format!("{} min", (seconds + 30) / 60),
        6000..172_800 => format!("{} h", trimmed(seconds as f64 / 3600.0, 1)),
        _ => format!("{} days", trimmed(seconds as f64 / 86_400.0, 1)),
    }
}

/// How long something lasted, in its two largest units.
pub(crate) fn length(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// The time of day in UTC, after the date if that is not `today`'s.
pub(crate) fn clock(at: SystemTime, today: SystemTime) -> String {
    let [at, today] = [at, today].map(|it| humantime::format_rfc3339_seconds(it).to_string());
    match at.trim_end_matches('Z').split_once('T') {
        Some((date, time)) if today.starts_with(date) => format!("{time} UTC"),
        Some((date, time)) => format!("{date} {time} UTC"),
        None => at,
    }
}

/// A name that leaves room for the sentence around it. Its end is kept, where similar names differ.
pub(crate) fn short(name: &str) -> String {
    let letters: Vec<_> = name.chars().collect();
    match letters.len() {
        ..=28 => name.into(),
        length => letters[..18]
            .iter()
            .chain(&['…'])
            .chain(&letters[length - 9..])
            .collect(),
    }
}

pub(crate) fn between(then: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(then).unwrap_or_default()
}

pub(crate) fn ago(then: SystemTime, now: SystemTime) -> String {
    match between(then, now).as_secs() {
        0 => "just now".into(),
        seconds => format!("{} ago", rough_length(seconds)),
    }
}

/// Never rounds to 0% or 100% unless it is exactly that.
pub(crate) fn percent(share: f64) -> String {
    let percent = match share * 100.0 {
        exact if exact == 0.0 || exact == 100.0 => exact,
        extreme @ (..1.0 | 99.0..) => trimmed(extreme, 2).clamp(0.01, 99.99),
        usual => trimmed(usual, 1),
    };
    format!("{percent}%")
}

pub(crate) fn count(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..999_950 => format!("{}k", trimmed(count as f64 / 1e3, 1)),
        _ => format!("{}M", trimmed(count as f64 / 1e6, 1)),
    }
}

pub(crate) fn count_of(amount: u64, noun: &str) -> String {
    let plural = if amount == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", count(amount))
}

pub(crate) fn dollars(cost: f64) -> String {
    match cost {
        0.0 => "$0".into(),
        ..0.0001 => "< $0.0001".into(),
        ..0.1 => format!("${cost:.4}"),
        _ => format!("${cost:.2}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_hides_no_failure_and_no_cost() {
        let shares = [0.0, 1e-9, 0.1, 0.999_999, 1.0];
        assert_eq!(
            shares.map(percent),
            ["0%", "0.01%", "10%", "99.99%", "100%"]
        );
        assert_eq!([0.0, 1e-7, 2.5].map(dollars), ["$0", "< $0.0001", "$2.50"]);
    }

    #[test]
    fn times_take_a_fitting_unit() {
        let times = [250, 42_000, 999_900, 1_260_000, 600_000_000].map(Duration::from_micros);
        assert_eq!(
            times.map(time),
            ["0.25 ms", "42 ms", "1 s", "1.3 s", "10 min"]
        );
        assert!(time(Duration::MAX).ends_with(" days"));
    }
}
