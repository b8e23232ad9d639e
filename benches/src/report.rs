//! The command line, the figures and the targets that they are held to.

use std::fmt;

use serde::Serialize;

use crate::OURS;

/// The arguments of both binaries.
#[derive(clap::Args, Debug)]
pub struct Selection {
    /// Run only these cases.
    cases: Vec<String>,
    /// Print one JSON object a line: case, subject, metric and value.
    #[arg(long)]
    pub json: bool,
}

impl Selection {
    /// The cases that were asked for, or all of them.
    pub fn choose<'a, T>(
        &self,
        all: &'a [T],
        name: impl Fn(&T) -> &'static str,
    ) -> anyhow::Result<Vec<&'a T>> {
        let names: Vec<_> = all.iter().map(&name).collect();
        if let Some(unknown) = self.cases.iter().find(|it| !names.contains(&it.as_str())) {
            anyhow::bail!("no case is called `{unknown}`; try {}", names.join(", "));
        }
        let is_chosen =
            |case: &&T| self.cases.is_empty() || self.cases.iter().any(|it| it == name(case));
        Ok(all.iter().filter(is_chosen).collect())
    }
}

/// Where a figure should lie.
#[derive(Clone, Copy, Debug)]
pub enum Bound {
    /// This or more.
    AtLeast(f64),
    /// This or less.
    AtMost(f64),
    /// More than this.
    Over(f64),
    /// Less than this.
    Under(f64),
}

impl Bound {
    /// NaN, which stands for a figure that could not be taken, meets no bound.
    fn holds(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Over(bound) => value > bound,
            Self::Under(bound) => value < bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "at least {bound}"),
            Self::AtMost(bound) => write!(f, "at most {bound}"),
            Self::Over(bound) => write!(f, "over {bound}"),
            Self::Under(bound) => write!(f, "under {bound}"),
        }
    }
}

#[derive(Debug, Serialize)]
struct Figure {
    case: &'static str,
    subject: &'static str,
    metric: &'static str,
    value: f64,
}

/// One case's results.
#[derive(Debug)]
pub struct Report {
    case: &'static str,
    figures: Vec<Figure>,
    targets: Vec<(String, f64, Bound)>,
    notes: Vec<String>,
}

impl Report {
    /// No results yet.
    pub fn new(case: &'static str) -> Self {
        Self {
            case,
            figures: Vec::new(),
            targets: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Records a figure, unless it is NaN or infinite.
    pub fn add(&mut self, subject: &'static str, metric: &'static str, value: f64) {
        if value.is_finite() {
            self.figures.push(Figure {
                case: self.case,
                subject,
                metric,
                value,
            });
        }
    }

    /// Adds a line to print beneath the table.
    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// A figure, or NaN.
    pub fn get(&self, subject: &str, metric: &str) -> f64 {
        let is_it = |it: &&Figure| it.subject == subject && it.metric == metric;
        self.figures
            .iter()
            .find(is_it)
            .map_or(f64::NAN, |it| it.value)
    }

    /// Holds a value to a target.
    pub fn expect(&mut self, what: impl Into<String>, value: f64, bound: Bound) {
        self.targets.push((what.into(), value, bound));
    }

    /// Holds one of our own figures to a target.
    pub fn expect_ours(&mut self, metric: &str, bound: Bound) {
        self.expect(metric, self.get(OURS, metric), bound);
    }

    /// A line for each target that was missed.
    pub fn misses(&self) -> impl Iterator<Item = String> {
        let missed = self.targets.iter().filter(|it| !it.2.holds(it.1));
        missed.map(|(what, value, bound)| {
            format!("{}, {what}: {} ({bound})", self.case, short(*value))
        })
    }

    /// Prints the figures as JSON lines, or as a table followed by the targets.
    pub fn print(&self, selection: &Selection) -> anyhow::Result<()> {
        if !selection.json {
            println!("{self}");
            return Ok(());
        }
        for figure in &self.figures {
            println!("{}", serde_json::to_string(figure)?);
        }
        Ok(())
    }

    fn distinct(&self, field: fn(&Figure) -> &'static str) -> Vec<&'static str> {
        let mut seen = Vec::new();
        for name in self.figures.iter().map(field) {
            if !seen.contains(&name) {
                seen.push(name);
            }
        }
        seen
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metrics = self.distinct(|it| it.metric);
        write!(f, "{:<20}", self.case)?;
        for metric in &metrics {
            write!(f, "{metric:>16}")?;
        }
        for subject in self.distinct(|it| it.subject) {
            write!(f, "\n  {subject:<18}")?;
            for metric in &metrics {
                write!(f, "{:>16}", short(self.get(subject, metric)))?;
            }
        }
        for (what, value, bound) in &self.targets {
            let verdict = if bound.holds(*value) { "met" } else { "MISSED" };
            write!(f, "\n  {verdict:<7}{what}: {} ({bound})", short(*value))?;
        }
        for note in &self.notes {
            write!(f, "\n  {note}")?;
        }
        writeln!(f)
    }
}

fn short(value: f64) -> String {
    match value {
        _ if value.is_nan() => "-".to_owned(),
        _ if value.fract() == 0.0 || value >= 100.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.4}"),
    }
}
