use std::collections::HashMap;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::FromRedisValue;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tower_ai_ratelimit::store::{Claim, Refusal, Store};
use tower_ai_ratelimit::{Limits, Quota};
use tower_ai_redis::{Fleet, FleetBuilder};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// How long a condition may take before the test counts as hung.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A server on loopback that keeps nothing on disk.
pub(crate) struct Server {
    pub(crate) port: u16,
    options: Vec<String>,
    directory: TempDir,
    process: Option<Child>,
}

pub(crate) fn free_port() -> u16 {
    // Below the range that the system gives to outgoing connections, which could otherwise take
    // the port of a server that is about to restart.
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    let is_free = |&port: &u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    ports.find(is_free).unwrap()
}

impl Server {
    pub(crate) fn stopped(options: &[&str]) -> Self {
        Self {
            port: free_port(),
            options: options.iter().map(|&option| option.into()).collect(),
            directory: TempDir::new().unwrap(),
            process: None,
        }
    }

    pub(crate) async fn new(options: &[&str]) -> Self {
        let mut server = Self::stopped(options);
        server.start().await;
        server
    }

    pub(crate) async fn start(&mut self) {
        let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let process = Command::new(program)
            .args(["--bind", "127.0.0.1", "--save", "", "--appendonly", "no"])
            .args(["--port", &self.port.to_string()])
            .args(&self.options)
            .current_dir(&self.directory)
            .stdout(Stdio::null())
            .spawn();
        self.process = Some(process.expect("redis-server should be on PATH"));
        let listens = || TcpStream::connect(("127.0.0.1", self.port)).is_ok();
        until("the server listens", listens).await;
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Sends `STOP` or `CONT`.
    pub(crate) fn signal(&self, signal: &str) {
        let id = self.process.as_ref().unwrap().id();
        let script = format!("kill -{signal} {id}");
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.unwrap().success());
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// With a timeout that a busy machine does not reach.
    pub(crate) fn builder(&self) -> FleetBuilder {
        Fleet::builder(self.url()).timeout(Duration::from_secs(10))
    }

    /// `N` replicas that have all counted each other.
    pub(crate) async fn fleets<const N: usize>(&self) -> [Fleet; N] {
        let fleets = [(); N].map(|()| self.builder().build().unwrap());
        let counts_all = |fleet: &Fleet| fleet.status().replicas == Some(N as u32);
        until("all are counted", || fleets.iter().all(counts_all)).await;
        fleets
    }

    pub(crate) fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let client = redis::Client::open(self.url()).unwrap();
        let mut connection = client.get_connection().unwrap();
        let mut command = redis::cmd(words[0]);
        command.arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub(crate) fn hash(&self, key: &str) -> HashMap<String, String> {
        self.query(&["HGETALL", key])
    }

    /// What Redis holds as spent of the hourly window on `unit` of the store called `api`.
    pub(crate) fn spent(&self, unit: &str) -> f64 {
        self.spent_in(unit, HOUR)
    }

    pub(crate) fn spent_in(&self, unit: &str, window: Duration) -> f64 {
        let hash = self.hash("tower-ai:v1:quota:api");
        let value = hash.get(&format!("{unit}:window:{}", window.as_micros()));
        value.map_or(0.0, |value| numbers(value).iter().skip(1).step_by(2).sum())
    }

    /// Each replica's id, and when it was last heard.
    pub(crate) fn roll(&self, prefix: &str) -> HashMap<String, u64> {
        let key = format!("{prefix}:v1:replicas");
        self.query(&["ZRANGE", &key, "0", "-1", "WITHSCORES"])
    }

    /// Waits until each of the `replicas` has refreshed what it knows of its one store.
    pub(crate) async fn refreshed(&self, replicas: usize) {
        // A round is a roll call and then a refresh, so two more roll calls enclose a whole one.
        for _ in 0..2 {
            let roll = || self.roll("tower-ai");
            let before = roll();
            let is_new = |(id, heard): &(String, u64)| before.get(id) != Some(heard);
            let all_heard = || roll().into_iter().filter(is_new).count() == replicas;
            until("each answers the roll call", all_heard).await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) fn numbers(value: &str) -> Vec<f64> {
    value.split(' ').map(|word| word.parse().unwrap()).collect()
}

pub(crate) fn hourly(requests: u64) -> Limits {
    Quota::new(requests, HOUR).into()
}

/// Why `store` refuses a call. One that it grants stays charged.
pub(crate) async fn refusal(store: &impl Store, limits: &Limits, tokens: u64) -> Option<Refusal> {
    let answer = tokio::time::timeout(PATIENCE, store.claim(limits, claim(tokens)));
    answer.await.expect("the store should answer").err()
}

/// How many calls `store` grants before it first refuses, up to 1,000.
pub(crate) async fn drain(store: &impl Store, limits: &Limits, tokens: u64) -> u64 {
    let mut granted = 0;
    while granted < 1000 && refusal(store, limits, tokens).await.is_none() {
        granted += 1;
    }
    granted
}

/// Takes `calls` calls, asking again after each refusal.
pub(crate) async fn take(store: &impl Store, limits: &Limits, calls: u64) {
    let start = Instant::now();
    for _ in 0..calls {
        while let Some(refusal) = refusal(store, limits, 0).await {
            assert!(start.elapsed() < PATIENCE, "still refused: {refusal:?}");
            sleep(Duration::from_millis(20)).await;
        }
    }
}

pub(crate) fn claim(tokens: u64) -> Claim {
    let mut claim = Claim::default();
    claim.tokens = tokens.into();
    claim
}
