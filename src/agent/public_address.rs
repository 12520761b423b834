//! Tells the addresses of the public internet from private, loopback, link-local and other special ones.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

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

pub(super) fn is_public(address: IpAddr) -> bool {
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
