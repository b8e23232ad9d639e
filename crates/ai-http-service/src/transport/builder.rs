use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tower_ai_core::SettingError;

use super::connector::Connector;
use super::exchange::Exchange;
use super::proxy::Proxies;
use super::tls::Tls;
use super::{Transport, TransportInner};

/// The settings of a [`Transport`].
#[derive(Clone)]
#[must_use]
pub struct TransportBuilder {
    connect_timeout: Duration,
    write_timeout: Duration,
    read_timeout: Option<Duration>,
    pool_timeout: Duration,
    max_in_flight: usize,
    max_idle: usize,
    extra_cas: Vec<Vec<u8>>,
    proxy: Option<String>,
    no_proxy: Option<String>,
}

// The proxy's URL may hold a password.
tower_ai_core::opaque_debug!(TransportBuilder);

impl Default for TransportBuilder {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(5),
            write_timeout: Duration::from_secs(10),
            read_timeout: None,
            pool_timeout: Duration::from_secs(5),
            max_in_flight: 100,
            max_idle: 20,
            extra_cas: Vec::new(),
            proxy: None,
            no_proxy: None,
        }
    }
}

impl TransportBuilder {
    /// The time to open a connection: DNS, TCP, any proxy tunnel, and TLS. Default: 5 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How long a socket may accept no more of a request. Default: 10 s.
    ///
    /// An HTTP/2 server that reads its socket but grants no flow-control window counts as slow to
    /// reply instead.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.write_timeout = timeout;
        self
    }

    /// How long to wait for a reply's head once the request is sent, and then for each next piece
    /// of its body. Time in which the caller is not reading does not count.
    ///
    /// Off by default, since an endpoint's own timeouts know better how long a model may think.
    pub fn read_timeout(mut self, timeout: Duration) -> Self {
        self.read_timeout = Some(timeout);
        self
    }

    /// How long a request may wait for a place in flight before it is rejected. Default: 5 s.
    pub fn pool_timeout(mut self, timeout: Duration) -> Self {
        self.pool_timeout = timeout;
        self
    }

    /// How many requests may be in flight, each until its body ends or is dropped. Default: 100.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.max_in_flight = requests;
        self
    }

    /// How many idle connections to keep for each host. Default: 20.
    pub fn max_idle(mut self, connections: usize) -> Self {
        self.max_idle = connections;
        self
    }

    /// Trusts the certificates in this PEM text as well as the system's roots. Calls add up.
    pub fn extra_ca_pem(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.extra_cas.push(pem.as_ref().to_vec());
        self
    }

    /// Sends requests through this proxy, given as `http[s]://[user:password@]host:port`.
    ///
    /// The default is what `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY` says, in upper or lower case.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy = Some(url.into());
        self
    }

    /// The hosts to reach directly: domains, addresses and CIDR ranges with commas between, or `*`
    /// for all. The default is what `NO_PROXY` says.
    pub fn no_proxy(mut self, hosts: impl Into<String>) -> Self {
        self.no_proxy = Some(hosts.into());
        self
    }

    /// Checks the settings and reads the proxy variables. It needs no runtime and opens nothing.
    pub fn build(self) -> Result<Transport, SettingError> {
        for (setting, timeout) in [
            ("timeouts.connect", Some(self.connect_timeout)),
            ("timeouts.write", Some(self.write_timeout)),
            ("timeouts.read", self.read_timeout),
        ] {
            let valid = timeout != Some(Duration::ZERO);
            SettingError::check(valid, setting, "must be more than zero")?;
        }
        let places = self.max_in_flight.min(Semaphore::MAX_PERMITS);
        SettingError::check(places > 0, "max_in_flight", "must be at least 1")?;

        let proxies = Arc::new(Proxies::new(self.proxy, self.no_proxy)?);
        let connector = Connector::new(
            Arc::clone(&proxies),
            Tls::new(&self.extra_cas)?,
            self.connect_timeout,
            self.write_timeout,
        );
        Ok(Transport(Arc::new(TransportInner {
            exchange: Exchange::new(connector, places, self.max_idle),
            proxies,
            places: Arc::new(Semaphore::new(places)),
            pool_timeout: self.pool_timeout,
            read_timeout: self.read_timeout,
        })))
    }
}

impl Transport {
    /// Starts from the defaults.
    pub fn builder() -> TransportBuilder {
        TransportBuilder::default()
    }
}
