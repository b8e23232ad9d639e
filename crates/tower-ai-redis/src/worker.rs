//! The thread that connects, answers the roll call, and keeps quotas and circuits up to date.
//!
//! A task on the user's runtime would not do: a breaker made before the runtime must hear of an
//! opening although nothing ever calls into this crate.

use std::cell::Cell;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;
use std::{io, thread};

use futures_util::{StreamExt, stream};
use redis::{Client, Script};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_core::kit::lock;

use crate::builder::Settings;
use crate::connection::{Connection, describe};
use crate::link::{Link, Phase};
use crate::store::Account;

/// The longest gap between two rounds.
pub(crate) const TICK: Duration = Duration::from_millis(250);

/// A connection takes several round trips, so it gets at least this long.
const CONNECT_TIME: Duration = Duration::from_secs(2);

/// Long enough for every other replica to give up on one connection and make the next.
const REJOIN_TIME: Duration = Duration::from_secs(3);

/// How many scripts a round has in flight, and how many quotas it refreshes.
const BATCH: usize = 64;

static ROLL_CALL: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/replicas.lua")));

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

pub(crate) fn is_current_thread() -> bool {
    IS_WORKER.get()
}

/// Dropping it ends the thread.
pub(crate) struct Worker {
    pub(crate) link: Arc<Link>,
    _stop: oneshot::Sender<()>,
}

impl Worker {
    pub(crate) fn start(client: Client, settings: Settings) -> io::Result<Self> {
        // The runtime is made on its thread, since dropping one within another panics.
        let (hand_over, handed) = std::sync::mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let run = move || {
            IS_WORKER.set(true);
            let mut builder = tokio::runtime::Builder::new_current_thread();
            match builder.enable_io().enable_time().build() {
                Ok(runtime) => {
                    let link = Arc::new(Link::new(settings, runtime.handle().clone()));
                    let _ = hand_over.send(Ok(Arc::clone(&link)));
                    runtime.block_on(serve(&link, &client, stopped));
                }
                Err(error) => drop(hand_over.send(Err(error))),
            }
        };
        let name = "tower-ai-redis".into();
        thread::Builder::new().name(name).spawn(run)?;
        let link = handed.recv().map_err(io::Error::other)??;
        Ok(Self { link, _stop: stop })
    }
}

async fn serve(link: &Link, client: &Client, stopped: oneshot::Receiver<()>) {
    let release_first_callers = async {
        sleep(link.settings.timeout).await;
        if link.phase() == Phase::Starting {
            tracing::warn!("Redis has not answered yet; sharing has not started");
            link.phase.send_replace(Phase::Down);
        }
    };
    let stay_connected = async {
        loop {
            let Err(cause) = session(link, client).await;
            link.fail(&cause);
            sleep(TICK).await;
        }
    };
    tokio::select! {
        _ = stopped => {}
        _ = async { tokio::join!(release_first_callers, stay_connected) } => {}
    }
    report(link).await;
    let _ = roll_call(link, "leave").await;
}

/// Connects, and does its rounds until the connection fails.
async fn session(link: &Link, client: &Client) -> Result<std::convert::Infallible, String> {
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
        if link.phase() == Phase::Down {
            report(link).await;
        }
        if !link.is_attached() {
            return Err("not connected".into());
        }
        let phase = match link.phase() {
            Phase::Down | Phase::Rejoining if connected.elapsed() < REJOIN_TIME => Phase::Rejoining,
            _ => Phase::Up,
        };
        // After a restart the roll is short until everyone is back.
        let known = link.counted.load(Relaxed);
        let floor = if phase == Phase::Up { 0 } else { known };
        link.counted.store(present.max(floor), Relaxed);
        if link.phase.send_replace(phase) == Phase::Down {
            link.is_explained.store(false, Relaxed);
            tracing::info!("Redis is available; sharing has resumed");
        }
        follow_circuits(link).await;
        exchange(next_accounts(link, &mut last_refreshed)).await;
        // Uneven, so that no replica is always first to ask for a turn to probe.
        let gap = TICK.mul_f64(1.0 - fastrand::f64() / 2.0);
        let _ = timeout(gap, link.news.notified()).await;
    }
}

async fn roll_call(link: &Link, answer: &str) -> Result<u32, String> {
    let mut script = ROLL_CALL.key(link.settings.roll_key());
    link.run(script.arg(&link.id).arg(answer)).await
}

async fn follow_circuits(link: &Link) {
    let circuits: Vec<_> = {
        let mut circuits = lock(&link.circuits);
        circuits.retain(|circuit| circuit.strong_count() > 0);
        circuits.iter().filter_map(Weak::upgrade).collect()
    };
    stream::iter(circuits)
        .for_each_concurrent(BATCH, |circuit| async move { circuit.sync(link).await })
        .await;
}

/// Tells Redis whatever it missed or lost.
async fn report(link: &Link) {
    let accounts = lock(&link.accounts).values().cloned().collect();
    exchange(accounts).await;
}

/// The next few quotas in turn. Even an idle replica must know what is left when Redis goes down.
fn next_accounts(link: &Link, last: &mut String) -> Vec<Weak<Account>> {
    let accounts = lock(&link.accounts);
    let later = accounts.range::<str, _>((Excluded(last.as_str()), Unbounded));
    let next: Vec<_> = later
        .chain(&*accounts)
        .take(BATCH.min(accounts.len()))
        .collect();
    if let Some((key, _)) = next.last() {
        last.clone_from(key);
    }
    next.into_iter()
        .map(|(_, account)| account.clone())
        .collect()
}

async fn exchange(accounts: Vec<Weak<Account>>) {
    stream::iter(accounts.iter().filter_map(Weak::upgrade))
        .for_each_concurrent(BATCH, |account| async move { account.sync().await })
        .await;
}
