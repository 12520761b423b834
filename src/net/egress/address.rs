//! Decides which addresses a listed host may resolve to. Whoever controls a name decides what it resolves to, so an
//! address that is not on the public internet has to be listed itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::agent::{NetworkAllowList, NetworkHost};

/// The IPv4 blocks that are not public, each with the length of its prefix.
const SPECIAL_V4: &[([u8; 4], u32)] = &[
    ([0, 0, 0, 0], 8),        // this network
    ([10, 0, 0, 0], 8),       // private
    ([100, 64, 0, 0], 10),    // shared by a carrier, a VPN or a cloud
    ([127, 0, 0, 0], 8),      // loopback
    ([168, 63, 129, 16], 32), // Azure's services for a machine
    ([169, 254, 0, 0], 16),   // link-local, with most clouds' metadata
    ([172, 16, 0, 0], 12),    // private
    ([192, 0, 0, 0], 24),     // protocol assignments
    ([192, 0, 2, 0], 24),     // documentation
    ([192, 88, 99, 0], 24),   // 6to4 relays
    ([192, 168, 0, 0], 16),   // private
    ([198, 18, 0, 0], 15),    // benchmarks
    ([198, 51, 100, 0], 24),  // documentation
    ([203, 0, 113, 0], 24),   // documentation
    ([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];

/// A block of IPv6 addresses.
struct Ipv6Block {
    base: Ipv6Addr,
    prefix_length: u32,
}

impl Ipv6Block {
    /// Creates a block from the first two groups of its addresses. The other groups of `base` are zero.
    const fn new(first: u16, second: u16, prefix_length: u32) -> Self {
        Self { base: Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix_length }
    }

    fn contains(&self, address: Ipv6Addr) -> bool {
        (address.to_bits() ^ self.base.to_bits()).leading_zeros() >= self.prefix_length
    }
}

const GLOBAL_UNICAST: Ipv6Block = Ipv6Block::new(0x2000, 0, 3);
/// The last 32 bits of an address in this block are an IPv4 address.
const NAT64: Ipv6Block = Ipv6Block::new(0x64, 0xff9b, 96);
/// The blocks within global unicast that are not public.
const SPECIAL_V6: &[Ipv6Block] = &[
    Ipv6Block::new(0x2001, 0, 23),     // protocol assignments, with Teredo
    Ipv6Block::new(0x2001, 0xdb8, 32), // documentation
    Ipv6Block::new(0x2002, 0, 16),     // 6to4
    Ipv6Block::new(0x3fff, 0, 20),     // documentation
];

/// Whether a command may connect to `target`, an address that a listed host resolves to.
pub(super) fn is_allowed(network: &NetworkAllowList, target: SocketAddr) -> bool {
    let address = target.ip().to_canonical();
    let port = target.port();
    is_public(address)
        || network.allows(&address.into(), port)
        || address.is_loopback() && network.allows(&NetworkHost::localhost(), port)
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !SPECIAL_V4
            .iter()
            .any(|&(base, bits)| (address.to_bits() ^ u32::from_be_bytes(base)).leading_zeros() >= bits),
        IpAddr::V6(address) => {
            if NAT64.contains(address) {
                return is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into());
            }
            GLOBAL_UNICAST.contains(address) && !SPECIAL_V6.iter().any(|block| block.contains(address))
        }
    }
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
    }
}
