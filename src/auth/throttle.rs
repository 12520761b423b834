//! Slows down whoever guesses keys or forges tokens.
//!
//! Only a request whose credential has proved wrong comes here. So no flood of wrong keys keeps out a good one, even if
//! both come through the same proxy.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use super::rate::UserRateLimiter;

pub const MAX_WRONG_KEYS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(30).unwrap();
/// How long the refusal of a wrong key past that limit is held back. This slows a client that ignores `Retry-After`.
pub const THROTTLED_ANSWER_DELAY: Duration = Duration::from_millis(100);

/// Counts the wrong keys and tokens of each client's address, in bounded memory.
pub struct WrongKeyThrottle(UserRateLimiter);

impl Default for WrongKeyThrottle {
    fn default() -> Self {
        Self(UserRateLimiter::new(MAX_WRONG_KEYS_PER_MINUTE))
    }
}

impl WrongKeyThrottle {
    /// Counts one wrong key. Past the limit, the error is the time until the client is within it again. Clients whose
    /// address is not known count as one.
    pub fn count(&self, client: Option<IpAddr>, now: Instant) -> Result<(), Duration> {
        self.0.take(&client.map(|address| network_of(address).to_string()).unwrap_or_default(), now)
    }
}

/// One IPv6 client usually has a whole /64 network to choose its address from.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        address @ IpAddr::V4(_) => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_and_each_ipv6_network_is_counted_apart() {
        let throttle = WrongKeyThrottle::default();
        let now = Instant::now();
        let is_throttled = |address: &str| throttle.count(Some(address.parse().unwrap()), now).is_err();
        for _ in 0..MAX_WRONG_KEYS_PER_MINUTE.get() {
            assert!(!is_throttled("192.0.2.1") && !is_throttled("2001:db8::1"));
        }
        let others = ["::ffff:192.0.2.1", "::ffff:192.0.2.2", "2001:db8::2", "2001:db8:0:1::1"];
        assert_eq!(others.map(is_throttled), [true, false, true, false]);
    }
}
