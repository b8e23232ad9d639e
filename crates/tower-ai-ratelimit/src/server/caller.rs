use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use sha2::{Digest, Sha256};

/// Who sent a request: an API key, a network, or nobody known.
///
/// Of a key it holds only a digest, so it is small however long the header, and it can be logged or
/// be a store's name. It displays as `key/` and 32 hex digits, as `203.0.113.7/32`, or as `unknown`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Caller(CallerKind);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CallerKind {
    Key(u128),
    Network(IpNet),
    Unknown,
}

impl Caller {
    /// All requests that have neither a key nor an address.
    pub const UNKNOWN: Self = Self(CallerKind::Unknown);

    /// The caller who sends this key, to look up or compare with.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        let digest = Sha256::digest(key);
        let half = digest.iter().take(16);
        Self(CallerKind::Key(
            half.fold(0, |all, &byte| all << 8 | u128::from(byte)),
        ))
    }

    pub(super) fn at(address: IpAddr, ipv6_prefix: u8) -> Self {
        let prefix = if address.is_ipv4() { 32 } else { ipv6_prefix };
        IpNet::new(address, prefix)
            .map_or(Self::UNKNOWN, |net| Self(CallerKind::Network(net.trunc())))
    }

    /// The caller's IPv4 address or the start of its IPv6 network, if it is known by that.
    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            CallerKind::Network(network) => Some(network.addr()),
            CallerKind::Key(_) | CallerKind::Unknown => None,
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            CallerKind::Key(digest) => write!(f, "key/{digest:032x}"),
            CallerKind::Network(network) => network.fmt(f),
            CallerKind::Unknown => f.write_str("unknown"),
        }
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Caller({self})")
    }
}
