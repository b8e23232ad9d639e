//! More callers than a service can take: who is answered, and how soon.

mod capacity;
mod quota;

use anyhow::Result;
use benches::report::Report;

use crate::load::secs;
use capacity::Work;
use quota::Known;

#[derive(Clone, Copy)]
pub(crate) enum Case {
    /// This many times the quota, from callers who wait this many seconds.
    Flood(u32, u64, Known),
    Batch(Known),
    Tenants(Known),
    Capacity(Work),
    Healthy(Work),
}

pub(crate) const CASES: [(&str, Case); 16] = [
    ("flood-2x-20s", Case::Flood(2, 20, Known::Set)),
    ("flood-2x-30s", Case::Flood(2, 30, Known::Set)),
    ("flood-2x-patient", Case::Flood(2, 600, Known::Set)),
    ("flood-5x-20s", Case::Flood(5, 20, Known::Set)),
    ("flood-5x-30s", Case::Flood(5, 30, Known::Set)),
    ("flood-5x-patient", Case::Flood(5, 600, Known::Set)),
    ("flood-untold", Case::Flood(2, 30, Known::Learned)),
    ("background", Case::Batch(Known::Set)),
    ("background-untold", Case::Batch(Known::Learned)),
    ("tenants", Case::Tenants(Known::Set)),
    ("tenants-untold", Case::Tenants(Known::Learned)),
    ("capacity-moving", Case::Capacity(Work::Even)),
    ("capacity-uneven", Case::Capacity(Work::Exponential)),
    ("capacity-ample", Case::Healthy(Work::Spread)),
    ("capacity-two-kinds", Case::Healthy(Work::TwoKinds)),
    ("capacity-shifting", Case::Healthy(Work::Shifting)),
];

pub(crate) fn report(name: &'static str, case: Case, seed: u64, has_peers: bool) -> Result<Report> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build()?;
    let mut report = Report::new(name);
    runtime.block_on(async {
        match case {
            Case::Flood(times, patience, known) => {
                quota::flood(&mut report, times, secs(patience), known, seed, has_peers).await
            }
            Case::Batch(known) => quota::batch(&mut report, known, seed, has_peers).await,
            Case::Tenants(known) => quota::tenants(&mut report, known, seed, has_peers).await,
            Case::Capacity(work) => capacity::moving(&mut report, work, seed, has_peers).await,
            Case::Healthy(work) => capacity::healthy(&mut report, work, seed, has_peers).await,
        }
    })?;
    Ok(report)
}
