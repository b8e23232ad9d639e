//! Finds a client's address behind proxies.
//!
//! Anyone can send `X-Forwarded-For`, so most of it proves nothing. But each proxy appends the address
//! that it saw. Reading from the right, an entry is true for as long as whoever wrote it is trusted,
//! and the first address that is not trusted is the client.
//!
//! With `10.0.0.0/8` trusted, the peer `10.0.0.1` and the header `1.1.1.1, 203.0.113.7, 10.0.0.2`,
//! the client is `203.0.113.7`. It made up `1.1.1.1` itself.

use std::net::{IpAddr, SocketAddr};

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
use ipnet::IpNet;

#[derive(Clone)]
pub(super) struct TrustedProxies {
    pub(super) header: HeaderName,
    pub(super) networks: Vec<IpNet>,
}

impl TrustedProxies {
    pub(super) fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        // As bytes, or a client's own part that is not text would hide what the proxies added.
        let lines = headers.get_all(&self.header).into_iter().rev();
        let mut entries = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut sender = peer;
        while self.networks.iter().any(|net| net.contains(&sender)) {
            match entries.next().and_then(|entry| self.address_in(entry)) {
                Some(address) => sender = address.to_canonical(),
                None => break,
            }
        }
        sender
    }

    fn address_in(&self, entry: &[u8]) -> Option<IpAddr> {
        let mut text = str::from_utf8(entry).ok()?.trim();
        if self.header == FORWARDED {
            let mut pairs = text.split(';').filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))?;
            text = value.trim().trim_matches('"');
        }
        let with_port = text.parse().map(|address: SocketAddr| address.ip());
        with_port.or(text.trim_matches(['[', ']']).parse()).ok()
    }
}
