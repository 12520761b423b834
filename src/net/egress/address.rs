//! Decides which addresses a listed host may resolve to. Whoever controls a name decides what it resolves to, so an
//! address that is not on the public internet has to be listed itself.

use std::net::SocketAddr;

use crate::agent::{NetworkAllowList, NetworkHost};

/// Whether a command may connect to `target`, an address that a listed host resolves to.
pub(super) fn is_allowed(network: &NetworkAllowList, target: SocketAddr) -> bool {
    let address = target.ip().to_canonical();
    let port = target.port();
    NetworkHost::from(address).may_be_public()
        || network.allows(&address.into(), port)
        || address.is_loopback() && network.allows(&NetworkHost::localhost(), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the addresses that are allowed on port 443. Nothing is looked up or connected to.
    fn open<'a>(entries: &[&str], addresses: &'a str) -> Vec<&'a str> {
        let is_allowed =
            |address: &&str| is_allowed(&NetworkAllowList::of(entries), SocketAddr::new(address.parse().unwrap(), 443));
        addresses.split_whitespace().filter(is_allowed).collect()
    }

    #[test]
    fn special_addresses_are_closed_in_every_form() {
        let special = "0.0.0.0 0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.9.9.9 168.63.129.16
            169.254.0.1 172.16.0.0 172.31.255.255 192.0.0.8 192.0.2.1 192.88.99.1 192.168.0.1 198.19.255.255
            198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
            :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:169.254.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b::7f00:1
            64:ff9b:1::11.0.0.1 100::1 2001::1 2001:1ff::1 2001:db8::1 2002:a00:1::1 3fff::1 fc00::1 fd00::1 fe80::1
            fec0::1 ff02::1";
        assert_eq!(open(&["a.example"], special), [""; 0]);
        assert_eq!(open(&["public"], special), [""; 0]);
    }

    #[test]
    fn their_neighbours_are_open() {
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 172.15.255.255 172.32.0.0
            192.169.0.0 198.20.0.0 223.255.255.255 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2001:200::1 2003::1 2a00::1";
        assert_eq!(open(&["a.example"], public), public.split_whitespace().collect::<Vec<_>>());
    }

    #[test]
    fn listing_opens_that_address_on_its_ports() {
        let addresses = "10.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 10.0.0.2 127.0.0.1 ::1 0.0.0.0";
        assert_eq!(open(&["10.0.0.1", "10.0.0.2:22", "localhost:22"], addresses), ["10.0.0.1", "::ffff:10.0.0.1"]);
        assert_eq!(open(&["localhost"], addresses), ["127.0.0.1", "::1"]);
        assert_eq!(open(&["public", "10.0.0.2"], addresses), ["10.0.0.2"]);
    }
}
