//! The thread that connects, answers the roll call, and keeps quotas and circuits up to date.
//!
//! A task on the user's runtime would not do: a breaker made before the runtime must hear of an
//! opening although nothing ever calls into this crate.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use futures_util::{StreamExt, stream};
use redis::{Client, Script};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_core::kit::lock;

use crate::circuit::SharedCircuit;
use crate::connection::{Connection, describe};
use crate::link::{BATCH, IS_WORKER, Link, LinkPhase, LiveLink, ROUND_GAP};
use crate::settings::FleetSettings;
use crate::store::{QuotasByKey, SharedQuota};

/// A connection takes several round trips, so it gets at least this long.
const CONNECT_TIME: Duration = Duration::from_secs(2);

/// Long enough for every other replica to give up on one connection and make the next.
const REJOIN_TIME: Duration = Duration::from_secs(3);

static ROLL_CALL: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/replicas.lua")));

/// What the thread keeps up to date.
#[derive(Default)]
pub(crate) struct Followed {
    pub(crate) quotas: Arc<QuotasByKey>,
    /// Those that talk to Redis only for their own calls.
    pub(crate) on_demand: Arc<QuotasByKey>,
    pub(crate) circuits: Mutex<Vec<Weak<SharedCircuit>>>,
}

pub(crate) fn start(
    client: Client,
    settings: FleetSettings,
    followed: Arc<Followed>,
) -> io::Result<LiveLink> {
    // The runtime is made on its thread, since dropping one within another panics.
    let (hand_over, handed) = std::sync::mpsc::channel();
    let (stop, stopped) = oneshot::channel();
    let run = move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        match builder.enable_io().enable_time().build() {
            Ok(runtime) => {
                IS_WORKER.set(true);
                let link = Arc::new(Link::new(settings, runtime.handle().clone()));
                let _ = hand_over.send(Ok(Arc::clone(&link)));
                runtime.block_on(serve(&link, &followed, &client, stopped));
            }
            Err(error) => drop(hand_over.send(Err(error))),
        }
    };
    let name = "tower-ai-redis".into();
    thread::Builder::new().name(name).spawn(run)?;
    let link = handed.recv().map_err(io::Error::other)??;
    Ok(LiveLink { link, _stop: stop })
}

async fn serve(link: &Link, followed: &Followed, client: &Client, stopped: oneshot::Receiver<()>) {
    let release_first_callers = async {
        sleep(link.settings.timeout).await;
        if link.phase() == LinkPhase::Starting {
            tracing::warn!("Redis has not answered yet; sharing has not started");
            link.phase.send_replace(LinkPhase::Down);
        }
    };
    let stay_connected = async {
        loop {
            let Err(cause) = run_rounds(link, followed, client).await;
            link.fail(&cause);
            sleep(ROUND_GAP).await;
        }
    };
    tokio::select! {
        _ = stopped => {}
        _ = async { tokio::join!(release_first_callers, stay_connected) } => {}
    }
    sync_all_quotas(followed).await;
    let _ = roll_call(link, "leave").await;
}

/// Connects, and does its rounds until the connection fails.
async fn run_rounds(
    link: &Link,
    followed: &Followed,
    client: &Client,
) -> Result<std::convert::Infallible, String> {
    let time = link.settings.timeout.max(CONNECT_TIME);
    let connection = timeout(time, Connection::open(client))
        .await
        .map_err(|_| "timed out connecting")?
        .map_err(|error| describe(&error))?;
    link.attach(connection);
    let connected = Instant::now();
    let mut last_refreshed = String::new();
    loop {
        let present = roll_call(link, "stay").await?;
        if link.phase() == LinkPhase::Down {
            sync_all_quotas(followed).await;
        }
        if !link.is_attached() {
            return Err("not connected".into());
        }
        let phase = match link.phase() {
            LinkPhase::Down | LinkPhase::Rejoining if connected.elapsed() < REJOIN_TIME => {
                LinkPhase::Rejoining
            }
            _ => LinkPhase::Up,
        };
        // After a restart the roll is short until everyone is back.
        let known = link.counted.load(Relaxed);
        let floor = if phase == LinkPhase::Up { 0 } else { known };
        link.counted.store(present.max(floor), Relaxed);
        if link.phase.send_replace(phase) == LinkPhase::Down {
            link.is_explained.store(false, Relaxed);
            tracing::info!("Redis is available; sharing has resumed");
        }
        follow_circuits(link, followed).await;
        sync_quotas(next_quotas(followed, &mut last_refreshed)).await;
        // Uneven, so that no replica is always first to ask for a turn to probe.
        let gap = ROUND_GAP.mul_f64(1.0 - fastrand::f64() / 2.0);
        let _ = timeout(gap, link.news.notified()).await;
    }
}

async fn roll_call(link: &Link, answer: &str) -> Result<u32, String> {
    let mut script = ROLL_CALL.key(link.settings.roll_key());
    link.run(script.arg(&link.id).arg(answer)).await
}

async fn follow_circuits(link: &Link, followed: &Followed) {
    let circuits: Vec<_> = {
        let mut circuits = lock(&followed.circuits);
        circuits.retain(|circuit| circuit.strong_count() > 0);
        circuits.iter().filter_map(Weak::upgrade).collect()
    };
    stream::iter(circuits)
        .for_each_concurrent(BATCH, |circuit| async move { circuit.sync(link).await })
        .await;
}

/// Tells Redis whatever it missed or lost.
async fn sync_all_quotas(followed: &Followed) {
    let mut quotas: Vec<_> = lock(&followed.on_demand).values().cloned().collect();
    quotas.retain(|quota| quota.upgrade().is_some_and(|it| it.may_know_more()));
    quotas.extend(lock(&followed.quotas).values().cloned());
    sync_quotas(quotas).await;
}

/// The next few quotas in turn. Even an idle replica must know what is left when Redis goes down.
fn next_quotas(followed: &Followed, last: &mut String) -> Vec<Weak<SharedQuota>> {
    let quotas = lock(&followed.quotas);
    let later = quotas.range::<str, _>((Excluded(last.as_str()), Unbounded));
    let next: Vec<_> = later
        .chain(&*quotas)
        .take(BATCH.min(quotas.len()))
        .collect();
    if let Some((key, _)) = next.last() {
        last.clone_from(key);
    }
    next.into_iter().map(|(_, quota)| quota.clone()).collect()
}

async fn sync_quotas(quotas: Vec<Weak<SharedQuota>>) {
    stream::iter(quotas.iter().filter_map(Weak::upgrade))
        .for_each_concurrent(BATCH, |quota| async move { quota.sync().await })
        .await;
}
