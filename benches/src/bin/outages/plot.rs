//! Draws who answered through a fault, as an SVG with one strip for each subject.

use std::fmt::{self, Write};
use std::ops::Range;

use benches::simulation::{Run, Scenario, Subject};

/// How much is shown on each side of the fault.
const MARGIN_SECONDS: u64 = 5 * 60;
const BAR_SECONDS: u64 = 5;

const WIDTH: f64 = 760.0;
const LEFT: f64 = 130.0;
const STRIP_WIDTH: f64 = 600.0;
const TOP: f64 = 88.0;
const STRIP: f64 = 56.0;
const GAP: f64 = 14.0;

const KEY: [(&str, &str); 3] = [
    ("first provider", "#4477aa"),
    ("another provider", "#66ccaa"),
    ("no answer", "#cc3311"),
];

fn x(shown: &Range<u64>, second: u64) -> f64 {
    LEFT + STRIP_WIDTH * (second - shown.start) as f64 / (shown.end - shown.start) as f64
}

fn text(
    svg: &mut String,
    (x, y): (f64, f64),
    anchor: &str,
    text: impl fmt::Display,
) -> fmt::Result {
    writeln!(
        svg,
        r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#
    )
}

pub(crate) fn draw(runs: &[(Subject, Run)], scenario: &Scenario) -> Result<String, fmt::Error> {
    let Scenario { span, length, .. } = scenario;
    let end = (span.end.as_secs() + MARGIN_SECONDS).min(length.max(&span.end).as_secs());
    let shown = span.start.as_secs().saturating_sub(MARGIN_SECONDS)..end;
    let x = |second| x(&shown, second);
    let bottom = TOP + runs.len() as f64 * (STRIP + GAP) - GAP;
    let height = bottom + 50.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{LEFT}" y="24" font-size="15" font-weight="bold">Who answered, as a share of the requests in each {BAR_SECONDS} seconds</text>
"##
    );
    for (place, (label, colour)) in KEY.iter().enumerate() {
        let left = LEFT + place as f64 * 160.0;
        writeln!(
            svg,
            r#"<rect x="{left}" y="38" width="12" height="12" fill="{colour}"/>"#
        )?;
        text(&mut svg, (left + 18.0, 49.0), "start", label)?;
    }
    for (row, (subject, run)) in runs.iter().enumerate() {
        let top = TOP + row as f64 * (STRIP + GAP);
        text(
            &mut svg,
            (LEFT - 10.0, top + STRIP / 2.0 + 4.0),
            "end",
            subject.name(),
        )?;
        strip(&mut svg, run, top, &shown)?;
    }
    for (at, label) in [(span.start, "the fault begins"), (span.end, "it ends")] {
        let (x, top) = (x(at.as_secs()), TOP - 8.0);
        writeln!(
            svg,
            r##"<path d="M{x} {top}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>"##
        )?;
        text(&mut svg, (x, top - 5.0), "middle", label)?;
    }
    for second in (shown.start..=shown.end).step_by(300) {
        text(&mut svg, (x(second), bottom + 18.0), "middle", second / 60)?;
    }
    let middle = x(shown.start.midpoint(shown.end));
    text(&mut svg, (middle, bottom + 38.0), "middle", "minutes")?;
    Ok(svg + "</svg>\n")
}

/// Stacks the shares by painting the tallest running total first.
fn strip(svg: &mut String, run: &Run, top: f64, shown: &Range<u64>) -> fmt::Result {
    let floor = top + STRIP;
    for (layer, (_, colour)) in KEY.iter().enumerate().rev() {
        write!(svg, r#"<path fill="{colour}" d="M{LEFT} {floor}"#)?;
        let mut level = floor;
        for second in shown.clone().step_by(BAR_SECONDS as usize) {
            let bar = second..second + BAR_SECONDS;
            let requests = run
                .requests
                .iter()
                .filter(|it| bar.contains(&it.at.as_secs()));
            let layers: Vec<_> = requests
                .map(|it| it.answered_by().map_or(2, |n| n.min(1)))
                .collect();
            let below = layers.iter().filter(|it| **it <= layer).count();
            let y = floor - STRIP * below as f64 / layers.len().max(1) as f64;
            if std::mem::replace(&mut level, y) != y {
                write!(svg, "H{:.1}V{y:.1}", x(shown, second))?;
            }
        }
        writeln!(svg, r#"H{}V{floor}Z"/>"#, x(shown, shown.end))?;
    }
    Ok(())
}
