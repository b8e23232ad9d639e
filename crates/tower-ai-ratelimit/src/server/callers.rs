use std::net::IpAddr;
use std::sync::{Arc, Once};

use http::{Extensions, HeaderName, Request};
use ipnet::IpNet;
use tower_ai_core::SettingError;

use super::Caller;
use super::proxy::TrustedProxies;

type PeerOf = Arc<dyn Fn(&Extensions) -> Option<IpAddr> + Send + Sync>;

/// How a server tells its callers apart: by their key if they send one, and else by their address.
#[derive(Clone)]
pub struct Callers(Arc<CallerRules>);

tower_ai_core::opaque_debug!(Callers);

struct CallerRules {
    key_header: Option<HeaderName>,
    peer: Option<PeerOf>,
    proxies: Option<TrustedProxies>,
    ipv6_prefix: u8,
    warned_of_no_peer: Once,
}

impl Callers {
    /// Starts with no way to tell callers apart. Set a key header, a peer or both.
    pub fn builder() -> CallersBuilder {
        CallersBuilder {
            key_header: None,
            peer: None,
            proxies: None,
            ipv6_prefix: 64,
        }
    }

    /// Who sent `request`.
    pub fn of<B>(&self, request: &Request<B>) -> Caller {
        let known = self
            .0
            .by_key(request)
            .or_else(|| self.0.by_address(request));
        known.unwrap_or(Caller::UNKNOWN)
    }
}

impl CallerRules {
    fn by_key<B>(&self, request: &Request<B>) -> Option<Caller> {
        let value = request.headers().get(self.key_header.as_ref()?)?;
        // However it is spaced or its scheme is spelt, one key must be one caller.
        let words = value.as_bytes().split(u8::is_ascii_whitespace);
        let key = words.rev().find(|word| !word.is_empty())?;
        Some(Caller::key(key))
    }

    fn by_address<B>(&self, request: &Request<B>) -> Option<Caller> {
        let Some(peer) = self.peer.as_ref()?(request.extensions()) else {
            self.warned_of_no_peer.call_once(|| {
                tracing::warn!(
                    "a request has no peer address, and all such share one quota; \
                     with axum, serve `into_make_service_with_connect_info`"
                );
            });
            return None;
        };
        // A socket that listens on both families gives IPv4 peers as `::ffff:a.b.c.d`.
        let peer = peer.to_canonical();
        let proxies = self.proxies.as_ref();
        let client = proxies.map_or(peer, |proxies| proxies.client(peer, request.headers()));
        Some(Caller::at(client, self.ipv6_prefix))
    }
}

/// The settings of [`Callers`].
#[must_use]
pub struct CallersBuilder {
    key_header: Option<String>,
    peer: Option<PeerOf>,
    proxies: Option<(String, Vec<String>)>,
    ipv6_prefix: u8,
}

tower_ai_core::opaque_debug!(CallersBuilder);

impl CallersBuilder {
    /// Knows a caller by the last word of this header, such as `x-api-key` or `authorization`.
    ///
    /// Check keys in a layer further out, or a caller gets a fresh quota for each that it makes up.
    pub fn key_header(mut self, header: impl Into<String>) -> Self {
        self.key_header = Some(header.into());
        self
    }

    /// Knows a caller by its address, which the server keeps in a request extension of type `T`:
    /// axum's `ConnectInfo<SocketAddr>`, or tonic's `TcpConnectInfo`.
    pub fn peer<T, A>(mut self, address: impl Fn(&T) -> A + Send + Sync + 'static) -> Self
    where
        T: Send + Sync + 'static,
        A: Into<Option<IpAddr>>,
    {
        self.peer = Some(Arc::new(move |found| address(found.get()?).into()));
        self
    }

    /// Takes the address from `header` when the peer is in one of `networks`, such as `10.0.0.0/8`.
    ///
    /// Name the one header that your proxies write: `x-forwarded-for`, `forwarded`, or one that
    /// holds a single address. It is read from the right, up to the first address not trusted.
    pub fn trusted_proxies(
        mut self,
        header: impl Into<String>,
        networks: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.proxies = Some((
            header.into(),
            networks.into_iter().map(Into::into).collect(),
        ));
        self
    }

    /// How many leading bits of an IPv6 address make one caller. The default is 64, since a host
    /// can use any address in its /64.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.ipv6_prefix = bits;
        self
    }

    /// Builds the rules, or names the setting that cannot work.
    pub fn build(self) -> Result<Callers, SettingError> {
        let check = SettingError::check;
        let (has_peer, has_key) = (self.peer.is_some(), self.key_header.is_some());
        check(
            has_peer || self.proxies.is_none(),
            "trusted_proxies",
            "needs `peer`",
        )?;
        check(has_peer || has_key, "key_header", "or `peer` must be set")?;
        check(
            self.ipv6_prefix <= 128,
            "ipv6_prefix",
            "must be at most 128",
        )?;
        let key_header = self.key_header.map(|name| header("key_header", &name));
        Ok(Callers(Arc::new(CallerRules {
            key_header: key_header.transpose()?,
            peer: self.peer,
            proxies: self.proxies.map(proxies).transpose()?,
            ipv6_prefix: self.ipv6_prefix,
            warned_of_no_peer: Once::new(),
        })))
    }
}

fn header(setting: &str, name: &str) -> Result<HeaderName, SettingError> {
    let name = name.trim().parse();
    name.map_err(|_| SettingError::new(setting, "must name a header"))
}

fn proxies((name, networks): (String, Vec<String>)) -> Result<TrustedProxies, SettingError> {
    let network = |text: &String| {
        let single = text.trim().parse::<IpAddr>().map(IpNet::from);
        single.or(text.trim().parse()).map_err(|_| {
            let problem = format!("has {text:?}, which is neither an address nor a network");
            SettingError::new("trusted_proxies", problem)
        })
    };
    Ok(TrustedProxies {
        header: header("trusted_proxies", &name)?,
        networks: networks.iter().map(network).collect::<Result<_, _>>()?,
    })
}
