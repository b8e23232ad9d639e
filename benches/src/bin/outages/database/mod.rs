//! A dependency that answers in a millisecond, behind a `Shield` with no settings.

mod guards;
mod server;

use std::time::Duration;

use anyhow::Result;
use benches::report::Bound::{AtLeast, AtMost, Under};
use benches::report::Report;
use benches::{OURS, RESILIENCE};

use crate::load::{Load, answers, percentile, secs, share_answered};
use guards::Guard;
use server::{CAPACITY, Fault, Server};

pub(crate) const CASES: [(&str, Fault); 6] = [
    ("db-restart", Fault::Restart(Duration::from_millis(86))),
    ("db-errors-60", Fault::Errors(0.6)),
    ("db-timeouts-95", Fault::Timeouts(0.95)),
    ("db-dead", Fault::Errors(1.0)),
    ("db-overload-1s", Fault::Overload(secs(1))),
    ("db-overload-5s", Fault::Overload(secs(5))),
];

const PER_SECOND: f64 = 200.0;
const HEALTHY: Duration = secs(30);
/// From the start of the fault. Figures are for the requests made meanwhile.
const MEASURED: Duration = secs(60);

pub(crate) fn report(name: &'static str, fault: Fault, seed: u64) -> Result<Report> {
    let mut report = Report::new(name);
    for guard in [Guard::None, Guard::Resilience, Guard::Shield] {
        simulate(&mut report, guard, fault, seed)?;
    }
    let unguarded = report.get(Guard::None.name(), "answered");
    if unguarded > 0.3 {
        let best = unguarded.max(report.get(RESILIENCE, "answered"));
        let lead = report.get(OURS, "answered") - best;
        report.expect(
            "answered, less the best of the others",
            lead,
            AtLeast(-0.01),
        );
    }
    match fault {
        Fault::Restart(_) => report.expect_ours("failed", AtMost(5.0)),
        Fault::Errors(1.0) => report.expect_ours("calls", AtMost(0.05)),
        Fault::Errors(_) => {}
        Fault::Timeouts(_) => report.expect_ours("calls", Under(0.5)),
        Fault::Overload(_) => {
            for guard in [Guard::Adaptive, Guard::Shedding] {
                simulate(&mut report, guard, fault, seed)?;
                let goodput = report.get(guard.name(), "goodput");
                report.expect(format!("{}, goodput", guard.name()), goodput, AtLeast(0.85));
            }
        }
    }
    Ok(report)
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(report: &mut Report, guard: Guard, fault: Fault, seed: u64) -> Result<()> {
    // `Shield::new` takes no seed, and draws its jitter's from this thread's generator.
    fastrand::seed(seed);
    let server = Server::new(fault, !seed);
    let call = guard.around(server.clone())?;
    let (usual_rate, patience) = match fault {
        Fault::Overload(patience) => (CAPACITY / 2.0, patience),
        _ => (PER_SECOND, secs(30)),
    };
    let load = |per_second, lasts, seed| Load {
        per_second,
        lasts,
        patience,
        seed,
    };

    load(usual_rate, HEALTHY, seed.wrapping_add(1))
        .offer(&call)
        .await;
    server.start_fault();
    let requests = load(PER_SECOND, MEASURED, seed).offer(&call).await;

    let (name, count) = (guard.name(), requests.len() as f64);
    report.add(name, "answered", share_answered(&requests));
    report.add(name, "failed", count - answers(&requests));
    report.add(name, "p99_ms", 1e3 * percentile(&requests, 99));
    report.add(name, "calls", f64::from(server.calls_since_fault()) / count);
    if let Fault::Overload(_) = fault {
        let in_time = requests
            .iter()
            .filter(|it| it.took.is_some_and(|took| it.at + took < MEASURED));
        let possible = CAPACITY * MEASURED.as_secs_f64();
        report.add(name, "goodput", in_time.count() as f64 / possible);
    }
    Ok(())
}
