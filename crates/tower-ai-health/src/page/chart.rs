//! A plot of latency above calls, as SVG that stretches to any width. Labels are HTML, which does not.

use std::time::Duration;

use maud::{Markup, html};

use crate::timeline::TimeSlot;
use crate::words::{count, rough_length, time};

/// Each slot's width, and each panel's height, in SVG units.
const STEP: usize = 10;
const HEIGHT: f32 = 100.0;

/// One monitor over one range of time.
pub(crate) struct Plot {
    pub(super) range: &'static str,
    pub(super) slot_seconds: u64,
    pub(super) slots: Vec<TimeSlot>,
}

pub(super) fn chart(plot: &Plot) -> Markup {
    let slots = plot.slots.as_slice();
    let peak = |value: fn(&TimeSlot) -> f32| slots.iter().map(value).fold(0.0, f32::max);
    let slowest = peak(|slot| slot.slowest.max(slot.first_token.get().unwrap_or(0.0)));
    let busiest = peak(|slot| slot.succeeded + slot.failed + slot.unanswered);
    let top = round_up(slowest);
    let seconds = plot.slot_seconds * slots.len() as u64;
    let view = format!("0 0 {} {HEIGHT}", slots.len() * STEP);
    let outages = outages(slots);
    html! {
        figure class={ "plot " (plot.range) } {
            .panel.latency {
                svg viewBox=(view) preserveAspectRatio="none" role="img" aria-label="Latency over time" {
                    (outages)
                    path.slowest d=(bars(slots, top, 0, |slot| (0.0, slot.slowest))) {}
                    path.first d=(line(slots, top, |slot| slot.first_token.get())) {}
                    path.mean d=(line(slots, top, |slot| slot.latency.get())) {}
                }
                @if slots.iter().any(|slot| slot.latency.get().is_some()) {
                    span.scale { (time(Duration::try_from_secs_f32(top).unwrap_or_default())) }
                } @else {
                    span.empty { "no data" }
                }
            }
            .panel.calls {
                svg viewBox=(view) preserveAspectRatio="none" role="img" aria-label="Successes and errors over time" {
                    (outages)
                    path.ok d=(bars(slots, busiest, 1, |slot| (slot.failed + slot.unanswered, slot.succeeded))) {}
                    path.unanswered d=(bars(slots, busiest, 1, |slot| (slot.failed, slot.unanswered))) {}
                    path.errors d=(bars(slots, busiest, 1, |slot| (0.0, slot.failed))) {}
                }
                @if busiest > 0.0 {
                    span.scale { (count(busiest as u64)) }
                }
            }
            figcaption {
                span { (rough_length(seconds)) " ago" }
                span { "latency, and calls per " (rough_length(plot.slot_seconds)) }
                span { "now" }
            }
        }
    }
}

/// The next of 1, 2, 3 and 5 times a power of ten, and at least a millisecond.
fn round_up(seconds: f32) -> f32 {
    let power = 10f32.powf(seconds.max(0.001).log10().floor());
    let steps = [1.0, 2.0, 3.0, 5.0].map(|step| step * power);
    let fitting = steps.into_iter().find(|&step| step >= seconds);
    fitting.unwrap_or(10.0 * power)
}

fn outages(slots: &[TimeSlot]) -> Markup {
    let mut x = 0;
    let runs = slots.chunk_by(|a, b| a.outage == b.outage).map(|run| {
        x += run.len() * STEP;
        (x - run.len() * STEP, run.len() * STEP, run[0].outage)
    });
    html! {
        @for (x, width, outage) in runs {
            @if outage { rect.outage x=(x) width=(width) height=(HEIGHT) {} }
        }
    }
}

/// A bar for each slot, from its base and size. One error among thousands of calls stays visible.
fn bars(slots: &[TimeSlot], top: f32, gap: usize, bar: fn(&TimeSlot) -> (f32, f32)) -> String {
    let height = |value: f32| match value {
        0.0 => 0.0,
        _ => (value / top * HEIGHT).max(6.0),
    };
    let draw = |(at, (base, size)): (usize, (f32, f32))| {
        let (x, width) = (at * STEP + gap, STEP - 2 * gap);
        let (y, size) = (HEIGHT - height(base), height(size));
        (size > 0.0).then(|| format!("M{x} {y:.0}v-{size:.0}h{width}v{size:.0}z"))
    };
    slots.iter().map(bar).enumerate().filter_map(draw).collect()
}

/// A line that breaks where there is no data. A point on its own shows as a dot.
fn line(slots: &[TimeSlot], top: f32, value: fn(&TimeSlot) -> Option<f32>) -> String {
    let mut path = String::new();
    let mut joined = false;
    for (at, value) in slots.iter().map(value).enumerate() {
        if let Some(value) = value {
            let (x, y) = (at * STEP + STEP / 2, HEIGHT - value / top * HEIGHT);
            path += &match joined {
                true => format!("L{x} {y:.1}"),
                false => format!("M{x} {y:.1}h0"),
            };
        }
        joined = value.is_some();
    }
    path
}
