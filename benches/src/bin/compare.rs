//! The cost of a call, beside the peers that build in this workspace. `benches/peers` adds the others.

fn main() -> anyhow::Result<()> {
    benches::compare::run(|_| Ok(Vec::new()))
}
