//! The hosts that a command may reach, as `sandbox.network` or a tool's `network` lists them.
//!
//! The same code parses the entries and the hosts that commands ask for, so each host has only one spelling.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::public_address::is_public;

/// The word that stands for every host with a public address.
pub(super) const PUBLIC: &str = "public";
/// The last labels of names that only a private network can resolve.
const PRIVATE_DOMAINS: &[&str] = &["arpa", "corp", "home", "internal", "lan", "local", "localdomain", "localhost"];
/// The ports of an entry that names no port.
const DEFAULT_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// The hosts and ports that a command may reach. An empty list means no network.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkAllowList {
    entries: BTreeSet<AllowListEntry>,
    /// Whether every host with a public address is allowed as well.
    includes_public: bool,
}

/// One host or wildcard domain of a network allow-list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllowListEntry {
    host: NetworkHost,
    /// Whether the entry stands for the names below `host`, and not for `host` itself.
    wildcard: bool,
    port: Option<u16>,
}

/// A host name or an IP address, in its canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetworkHost {
    /// The name is in lower case, with no dot at the end.
    Name(String),
    /// The address is never IPv4-mapped.
    Address(IpAddr),
}

impl NetworkAllowList {
    pub const NONE: &Self = &Self { entries: BTreeSet::new(), includes_public: false };

    /// Returns the list that allows every host with a public address.
    pub fn public() -> Self {
        Self { entries: BTreeSet::new(), includes_public: true }
    }

    pub(super) fn with_entries(mut self, entries: impl IntoIterator<Item = AllowListEntry>) -> Self {
        self.entries.extend(entries);
        self
    }

    pub fn entries(&self) -> impl Iterator<Item = &AllowListEntry> {
        self.entries.iter()
    }

    pub fn includes_public(&self) -> bool {
        self.includes_public
    }

    #[cfg(test)]
    pub fn of(entries: &[&str]) -> Self {
        let list = if entries.contains(&PUBLIC) { Self::public() } else { Self::default() };
        let hosts = entries.iter().filter(|entry| **entry != PUBLIC);
        list.with_entries(hosts.map(|entry| AllowListEntry::parse(entry).unwrap()))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && !self.includes_public
    }

    /// Returns each entry as `sandbox.network` spells it, in sorted order.
    pub fn spellings(&self) -> Vec<String> {
        let public = self.includes_public.then(|| PUBLIC.to_owned());
        public.into_iter().chain(self.entries.iter().map(ToString::to_string)).collect()
    }

    /// Returns the entry through which a host and port that the list admits are reached.
    pub fn spelling_for(&self, host: &NetworkHost, port: u16) -> String {
        let entries = self.entries.iter().filter(|entry| entry.covers(host) && entry.ports().contains(&port));
        entries.min_by_key(|entry| entry.wildcard).map_or_else(|| PUBLIC.to_owned(), ToString::to_string)
    }

    /// Whether an entry names this host and port.
    pub fn allows(&self, host: &NetworkHost, port: u16) -> bool {
        self.entries.iter().any(|entry| entry.covers(host) && entry.ports().contains(&port))
    }

    /// Whether the list allows `host` on at least one port.
    pub fn lists(&self, host: &NetworkHost) -> bool {
        self.entries.iter().any(|entry| entry.covers(host))
    }

    /// Whether `outer` allows everything that this list allows.
    pub fn is_within(&self, outer: &Self) -> bool {
        let is_allowed = |own: &AllowListEntry| {
            let wider_entries = || outer.entries.iter().filter(|entry| entry.covers_hosts_of(own));
            outer.covers_as_public(own)
                || own.ports().iter().all(|port| wider_entries().any(|entry| entry.ports().contains(port)))
        };
        (outer.includes_public || !self.includes_public) && self.entries.iter().all(is_allowed)
    }

    /// Whether the list allows at least one of the hosts and ports that `other` stands for.
    pub fn overlaps(&self, other: &AllowListEntry) -> bool {
        let shares_target = |entry: &AllowListEntry| {
            (entry.covers_hosts_of(other) || other.covers_hosts_of(entry))
                && entry.ports().iter().any(|port| other.ports().contains(port))
        };
        self.covers_as_public(other) || self.entries.iter().any(shares_target)
    }

    fn covers_as_public(&self, entry: &AllowListEntry) -> bool {
        self.includes_public && entry.host.may_be_public()
    }
}

impl AllowListEntry {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let domain = text.strip_prefix("*.");
        let wildcard = domain.is_some();
        match NetworkHost::parse_with_port(domain.unwrap_or(text))? {
            (NetworkHost::Address(_), _) if wildcard => Err("`*.` goes before a domain, not an address"),
            (host, port) => Ok(Self { host, wildcard, port }),
        }
    }

    pub(super) fn from_url(url: &str) -> Option<Self> {
        let url = reqwest::Url::parse(url.trim()).ok()?;
        Some(Self {
            host: NetworkHost::parse(url.host_str()?).ok()?,
            wildcard: false,
            port: url.port_or_known_default(),
        })
    }

    fn covers(&self, host: &NetworkHost) -> bool {
        match (&self.host, host) {
            (NetworkHost::Name(domain), NetworkHost::Name(name)) if self.wildcard => {
                name.strip_suffix(domain).is_some_and(|front| front.ends_with('.'))
            }
            (own, other) => own == other,
        }
    }

    /// Whether this entry stands for every host that `other` stands for.
    fn covers_hosts_of(&self, other: &Self) -> bool {
        if other.wildcard {
            self.wildcard && (self.host == other.host || self.covers(&other.host))
        } else {
            self.covers(&other.host)
        }
    }

    fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &DEFAULT_PORTS }
    }
}

impl NetworkHost {
    pub fn localhost() -> Self {
        Self::Name("localhost".into())
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self, Self::Address(address) if address.is_loopback()) || *self == Self::localhost()
    }

    /// Whether this is a public address, or a name that could resolve to one.
    pub fn may_be_public(&self) -> bool {
        match self {
            Self::Address(address) => is_public(*address),
            Self::Name(name) => name.rsplit_once('.').is_some_and(|(_, last)| !PRIVATE_DOMAINS.contains(&last)),
        }
    }

    /// Reads `host` or `host:port`. An IPv6 address needs brackets only before a port.
    pub fn parse_with_port(text: &str) -> Result<(Self, Option<u16>), &'static str> {
        if text.contains(['/', '@']) {
            return Err("expected `host` or `host:port`, with no scheme, user, path or address range");
        }
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok((IpAddr::from(address).into(), None));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some(parts) if !text.ends_with(']') => parts,
            _ => return Ok((Self::parse(text)?, None)),
        };
        let port = port.parse().ok().filter(|&port| port > 0).ok_or("a port is a number from 1 to 65535")?;
        Ok((Self::parse(host)?, Some(port)))
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(inner) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
            return inner.parse().map(|address| IpAddr::V6(address).into()).map_err(|_| "expected an IPv6 address");
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if let Ok(address) = name.parse::<Ipv4Addr>() {
            return Ok(IpAddr::from(address).into());
        }
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers treat `127.1` and `0x7f000001` as addresses.
        let is_number = |label: &str| label.starts_with("0x") || label.bytes().all(|byte| byte.is_ascii_digit());
        if name.contains('*') {
            Err("`*` stands only before a domain, as in `*.example.com`")
        } else if !name.is_ascii() {
            Err("write an international name in its `xn--` form")
        } else if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) {
            Err("expected a host name or an IP address")
        } else if name.rsplit('.').next().is_some_and(is_number) {
            Err("an IPv4 address is four numbers from 0 to 255, with no leading zeros")
        } else {
            Ok(Self::Name(name))
        }
    }
}

impl From<IpAddr> for NetworkHost {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl fmt::Display for NetworkHost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(IpAddr::V4(address)) => address.fmt(formatter),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }
    }
}

impl fmt::Display for AllowListEntry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, wildcard, port } = self;
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        write!(formatter, "{}{host}{port}", if *wildcard { "*." } else { "" })
    }
}

/// Lists the entries in sorted order. The digests of tools are computed from this text, so it must not change.
impl fmt::Display for NetworkAllowList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spellings().join(", ").fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        let spelt =
            ["A.Example.", "a.example", "*.B.example.:8443", "::FFFF:10.0.0.1", "10.0.0.1.", "[0::1]:5", "[::2]"];
        assert_eq!(NetworkAllowList::of(&spelt).to_string(), "a.example, *.b.example:8443, 10.0.0.1, [::1]:5, [::2]");
    }

    #[test]
    fn an_entry_allows_its_host_and_ports_and_no_others() {
        let network = NetworkAllowList::of(&["a.example", "b.example:22", "*.c.example", "[::1]:5"]);
        let allows = |target: &str| {
            let (host, port) = NetworkHost::parse_with_port(target).unwrap();
            network.allows(&host, port.unwrap())
        };
        for target in
            ["a.example:80", "A.example.:443", "b.example:22", "x.c.example:443", "x.y.c.example:80", "[::1]:5"]
        {
            assert!(allows(target), "{target}");
        }
        for target in ["a.example:22", "x.a.example:80", "b.example:443", "c.example:80", "xc.example:80", "[::1]:80"] {
            assert!(!allows(target), "{target}");
        }
    }

    #[test]
    fn a_bad_entry_is_refused_with_its_cause() {
        for (entries, cause) in [
            (&["https://a.example", "a.example/x", "10.0.0.0/8", "ann@a.example"][..], "no scheme"),
            (&["a.example:0", "a.example:65536", "a.example:", "a.example:*"], "a port is"),
            (&["*", "a.*.example", "*a.example", "*.*.example"], "only before a domain"),
            (&["*.10.0.0.1"], "not an address"),
            (&["", ".", "*.", "a..example", "a.example..", "a b", ":80", "a:b:80", &"a".repeat(64)], "a host name"),
            (&["127.1", "0x7f000001", "010.0.0.1", "2130706433", "1.2.3.256"], "four numbers"),
            (&["[a.example]", "[fe80::1%eth0]:80"], "IPv6"),
            (&["bücher.example"], "xn--"),
        ] {
            for entry in entries {
                assert!(AllowListEntry::parse(entry).is_err_and(|why| why.contains(cause)), "{entry}");
            }
        }
    }

    #[test]
    fn a_list_is_within_one_that_allows_all_of_it() {
        let outer = NetworkAllowList::of(&["a.example:80", "a.example:443", "b.example:443", "*.c.example"]);
        for entry in ["a.example", "b.example:443", "x.c.example:80", "*.c.example", "*.x.c.example"] {
            assert!(NetworkAllowList::of(&[entry]).is_within(&outer), "{entry}");
        }
        for entry in ["b.example", "*.a.example", "c.example", "*.example", "*.c.example:22", "10.0.0.1"] {
            assert!(!NetworkAllowList::of(&[entry]).is_within(&outer), "{entry}");
        }
    }

    #[test]
    fn public_holds_every_entry_that_is_not_private() {
        let outer = NetworkAllowList::of(&["public", "10.0.0.1"]);
        assert_eq!(outer.to_string(), "public, 10.0.0.1");
        for entry in ["public", "a.example:22", "*.a.example", "11.0.0.1", "10.0.0.1:80"] {
            assert!(NetworkAllowList::of(&[entry]).is_within(&outer), "{entry}");
        }
        for entry in ["localhost", "127.0.0.1", "10.0.0.2", "10.0.0.1:22", "[fd00::1]", "wiki", "db.internal"] {
            assert!(!NetworkAllowList::of(&[entry]).is_within(&outer), "{entry}");
        }
        assert!(!NetworkAllowList::public().is_within(&NetworkAllowList::of(&["*.example"])));
    }

    #[test]
    fn an_entry_overlaps_a_list_that_allows_any_of_it() {
        let network = NetworkAllowList::of(&["a.example:443", "x.b.example", "*.c.example"]);
        let overlaps = |entry| network.overlaps(&AllowListEntry::parse(entry).unwrap());
        assert_eq!(["a.example", "*.b.example", "x.c.example:80"].map(overlaps), [true; 3]);
        assert_eq!(["a.example:80", "b.example", "*.a.example", "x.c.example:22"].map(overlaps), [false; 4]);
    }
}
