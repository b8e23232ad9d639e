//! Four real processes: this test program, run again as a replica.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tower_ai_ratelimit::store::{Claim, Reserving, Store};
use tower_ai_ratelimit::{Limiter, Limits, Quota};
use tower_ai_redis::Fleet;

use crate::support::{Server, until};

const REPLICA_URL: &str = "TOWER_AI_TEST_REPLICA_URL";
const LIMIT: usize = 40;

/// Long enough that a busy machine's delays are a small part of it.
const WINDOW: Duration = Duration::from_secs(5);

/// Enough that each replica alone wants more than the quota.
const CALLERS: usize = 8;

/// A call was granted at some instant between these times, however late its process was scheduled.
#[derive(Clone, Copy)]
struct Grant {
    replica: usize,
    asked: f64,
    answered: f64,
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

struct Reporting<S>(S);

impl<S: Store> Store for Reporting<S> {
    fn claim<'a>(&'a self, limits: &'a Limits, claim: Claim) -> Reserving<'a> {
        Box::pin(async move {
            let asked = now();
            let reservation = self.0.claim(limits, claim).await?;
            println!("\ngranted {asked} {}", now());
            Ok(reservation)
        })
    }

    fn pause(&self, time: Duration) {
        self.0.pause(time);
    }
}

/// Calls as fast as it may until its input closes. Fails if any call is refused or never ends.
async fn be_a_replica(url: String) {
    let builder = Fleet::builder(url).timeout(Duration::from_secs(10));
    let fleet = builder.build().unwrap();
    until("all are counted", || fleet.status().replicas == Some(4)).await;
    let limiter = Limiter::builder("api", Quota::new(LIMIT as u64, WINDOW))
        .store(Reporting(fleet.store("api")))
        .build()
        .unwrap();
    let input = std::thread::spawn(|| std::io::stdin().lines().count());
    let caller = async || {
        while !input.is_finished() {
            drop(limiter.acquire(0).await.expect("no call should be lost"));
        }
    };
    futures_util::future::join_all((0..CALLERS).map(|_| caller())).await;
}

struct Replicas {
    processes: Vec<Child>,
    grants: Arc<Mutex<Vec<Grant>>>,
}

impl Replicas {
    fn start(test: &str, server: &Server) -> Self {
        let grants = Arc::new(Mutex::new(Vec::new()));
        let start = |replica| {
            let mut process = Command::new(std::env::current_exe().unwrap())
                .args([test, "--ignored", "--nocapture"])
                .env(REPLICA_URL, server.url())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let output = BufReader::new(process.stdout.take().unwrap());
            let grants = Arc::clone(&grants);
            std::thread::spawn(move || {
                for line in output.lines().map_while(Result::ok) {
                    if let ["granted", asked, answered] = line.split(' ').collect::<Vec<_>>()[..] {
                        grants.lock().unwrap().push(Grant {
                            replica,
                            asked: asked.parse().unwrap(),
                            answered: answered.parse().unwrap(),
                        });
                    }
                }
            });
            process
        };
        let processes = (0..4).map(start).collect();
        Self { processes, grants }
    }

    fn grants(&self) -> Vec<Grant> {
        let mut grants = self.grants.lock().unwrap().clone();
        grants.sort_by(|a, b| a.asked.total_cmp(&b.asked));
        grants
    }

    async fn until_granted(&self, calls: usize) {
        until("calls are granted", || self.grants().len() >= calls).await;
    }

    async fn finish(&mut self) -> Vec<Grant> {
        for process in &mut self.processes {
            drop(process.stdin.take());
        }
        for process in &mut self.processes {
            until("no call hangs", || process.try_wait().unwrap().is_some()).await;
            assert!(process.wait().unwrap().success());
        }
        self.grants()
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn fullest_window(grants: &[Grant]) -> usize {
    let from = |start: f64| {
        let end = start + WINDOW.as_secs_f64();
        let inside = |grant: &&Grant| grant.asked >= start && grant.answered < end;
        grants.iter().filter(inside).count()
    };
    grants.iter().map(|grant| from(grant.asked)).max().unwrap()
}

/// The share of the quota used: a window's length over the time that a slot took to be used again.
fn share_used(grants: &[Grant]) -> f64 {
    let reuse = |calls: &[Grant]| calls[LIMIT].asked - calls[0].asked;
    let times: Vec<_> = grants.windows(LIMIT + 1).map(reuse).collect();
    WINDOW.as_secs_f64() * times.len() as f64 / times.iter().sum::<f64>()
}

fn assert_fills_the_quota(grants: &[Grant]) {
    let (fullest, used) = (fullest_window(grants), share_used(grants));
    let calls = [0, 1, 2, 3].map(|n| grants.iter().filter(|grant| grant.replica == n).count());
    println!("{calls:?} calls, {fullest} in the fullest window, {used:.3} used");
    assert!(fullest <= LIMIT);
    assert!(used > 0.9);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_processes_fill_the_quota_and_stay_within_it() {
    if let Ok(url) = std::env::var(REPLICA_URL) {
        return be_a_replica(url).await;
    }
    let server = Server::new(&[]).await;
    let mut replicas = Replicas::start("four_processes_fill_the_quota", &server);
    replicas.until_granted(4 * LIMIT).await;
    assert_fills_the_quota(&replicas.finish().await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_processes_ride_out_a_restart() {
    if let Ok(url) = std::env::var(REPLICA_URL) {
        return be_a_replica(url).await;
    }
    let mut server = Server::new(&[]).await;
    let mut replicas = Replicas::start("four_processes_ride_out_a_restart", &server);
    replicas.until_granted(2 * LIMIT).await;
    // Every replica now knows that the window is full. One that had not heard would overspend by
    // its share of what it missed.
    server.refreshed(4).await;
    server.kill();
    let killed = now();
    let goes_on = |replica| {
        let is_new = |grant: &Grant| grant.replica == replica && grant.asked > killed;
        replicas.grants().iter().any(is_new)
    };
    until("each goes on without Redis", || (0..4).all(goes_on)).await;
    replicas.until_granted(4 * LIMIT).await;

    server.start().await;
    replicas.until_granted(6 * LIMIT).await;
    let is_shared = || server.spent_in("requests", WINDOW) > (LIMIT / 2) as f64;
    until("sharing resumes", is_shared).await;
    assert_fills_the_quota(&replicas.finish().await);
}
