//! Callers' addresses, and limits on how often one may call.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    num::NonZeroU32,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use ipnet::IpNet;
use poem::Request;

use crate::error::{Error, Result};

/// The peer, or if that is a trusted proxy, the last address in `X-Forwarded-For` that is not one.
pub(super) fn client_address(request: &Request, trusted: &[IpNet]) -> IpAddr {
    let peer = request.remote_addr().as_socket_addr().map_or(Ipv6Addr::UNSPECIFIED.into(), |peer| peer.ip());
    let mut address = peer.to_canonical();
    let headers = request.headers().get_all("x-forwarded-for");
    let mut hops = headers.iter().rev().flat_map(|list| list.to_str().unwrap_or_default().rsplit(','));
    while trusted.iter().any(|network| network.contains(&address)) {
        match hops.next().and_then(|hop| without_port(hop.trim())) {
            Some(hop) => address = hop.to_canonical(),
            None => break,
        }
    }
    address
}

/// Some proxies write `203.0.113.9:51234`, `[2001:db8::9]:51234` or `[2001:db8::9]`.
fn without_port(hop: &str) -> Option<IpAddr> {
    let bare = hop.strip_prefix('[').and_then(|hop| hop.strip_suffix(']')).unwrap_or(hop);
    bare.parse().ok().or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()))
}

/// What counts as one caller: an IPv4 address, or an IPv6 /64.
pub(super) fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

/// A rate limit for each address, in this process.
pub struct AddressLimit {
    limiter: DefaultKeyedRateLimiter<IpAddr>,
    calls: AtomicU64,
}

impl AddressLimit {
    pub fn new(per_minute: u32, burst: u32) -> Self {
        let positive = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::per_minute(positive(per_minute)).allow_burst(positive(burst));
        Self { limiter: RateLimiter::keyed(quota), calls: AtomicU64::new(0) }
    }

    pub fn check(&self, address: IpAddr) -> Result<()> {
        // governor keeps every address until it is told to forget.
        if self.calls.fetch_add(1, Relaxed).is_multiple_of(16_384) {
            self.limiter.retain_recent();
        }
        self.limiter.check_key(&network_of(address)).map_err(|until| {
            let wait = until.wait_time_from(self.limiter.clock().now());
            Error::new(429, "rate_limited", "too many requests from this address").retry_after(wait.as_secs() + 1)
        })
    }
}
