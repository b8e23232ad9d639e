//! The memory and time that tenants from the default take. It needs Linux, for its memory.

use std::io;

use anyhow::Context;
use tokio::time::Instant;
use tower_ai::{ChatReply, ChatRequest, Client, Period, Price, Provider, Tenant, Usage};

const ROUNDS: u32 = 10;
const TENANTS_IN_A_ROUND: u32 = 10_000;
const MOST_MIB: f64 = 300.0;

fn resident_mib() -> anyhow::Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = line.context("no VmRSS")?.trim_end_matches("kB").trim();
    Ok(kib.parse::<f64>()? / 1024.0)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let model = tower::service_fn(async |_: ChatRequest| {
        io::Result::Ok(ChatReply::from_text("Noon.").with_usage(Usage::new(10, 2)))
    });
    let limits = Tenant::default()
        .requests_per_minute(100)
        .tokens_per_minute(100_000);
    let ai = Client::builder()
        .provider(Provider::from_service("model", model).price(Price::per_million(2.0, 8.0)))
        .default_tenant(limits.budget(20.0, Period::Month))
        .spend_in_memory()
        .build()?;
    let name = |number| format!("customer-{number:027}");
    println!("| Tenants | Resident MiB | µs for a new tenant's first request |\n|---|---|---|");
    for round in 1..=ROUNDS {
        let (start, tenants) = (Instant::now(), round * TENANTS_IN_A_ROUND);
        for number in tenants - TENANTS_IN_A_ROUND..tenants {
            ai.chat(ChatRequest::from("When is low tide?").tenant(name(number)))
                .await?;
        }
        let each = (start.elapsed() / TENANTS_IN_A_ROUND).as_secs_f64() * 1e6;
        println!("| {tenants} | {:.0} | {each:.1} |", resident_mib()?);
    }
    let first = ai.budget(&name(0)).context("no budget")?.status();
    anyhow::ensure!(first.spent > 0.0, "the first tenant's spend was forgotten");
    anyhow::ensure!(resident_mib()? < MOST_MIB, "over {MOST_MIB} MiB");
    Ok(())
}
