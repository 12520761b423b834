//! The hosts that a command may reach, as `sandbox.network` or a tool's `network` lists them.
//!
//! Entries and the hosts that commands ask for are read by the same code, so each host has one spelling.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::field::{self, Field};

/// Those of an entry that names none.
const DEFAULT_PORTS: [u16; 2] = [80, 443];
const MAX_ENTRIES: usize = 256;
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// An allow-list. An empty one means no network.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network(BTreeSet<Entry>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    host: Host,
    /// Whether it stands for the names below `host`, and not for `host` itself.
    wildcard: bool,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    /// In lower case, with no dot at the end.
    Name(String),
    /// Never IPv4-mapped.
    Address(IpAddr),
}

impl Network {
    pub const NONE: &Self = &Self(BTreeSet::new());

    pub(super) fn read(field: &Field) -> field::Result<Self> {
        if field.flag().is_ok_and(|on| !on) {
            return Ok(Self::default());
        }
        let items = field.items().map_err(|_| field.expected("false or a list of hosts, such as [pypi.org]"))?;
        if items.len() > MAX_ENTRIES {
            return Err(field.fault(format!("more than {MAX_ENTRIES} hosts; use `*.domain` for those of one domain")));
        }
        let entry = |item: &Field| match item.word()?.strip_prefix('$') {
            Some(name) if field::is_variable(name) => Ok(std::env::var(name).ok().and_then(|url| Entry::of_url(&url))),
            Some(_) => Err(item.expected("the name of a variable after `$`, as in $MIRROR_URL")),
            None => Entry::parse(item.word()?).map(Some).map_err(|why| item.fault(why)),
        };
        items.iter().filter_map(|item| entry(item).transpose()).collect::<field::Result<_>>().map(Self)
    }

    #[cfg(test)]
    pub fn of(entries: &[&str]) -> Self {
        Self(entries.iter().map(|entry| Entry::parse(entry).unwrap()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn allows(&self, host: &Host, port: u16) -> bool {
        self.0.iter().any(|entry| entry.covers(host) && entry.ports().contains(&port))
    }

    /// On any port.
    pub fn lists(&self, host: &Host) -> bool {
        self.0.iter().any(|entry| entry.covers(host))
    }

    /// Whether `outer` allows all that this does.
    pub fn is_within(&self, outer: &Self) -> bool {
        self.0.iter().all(|own| {
            let holds = |entry: &&Entry| match own.wildcard {
                true => entry.wildcard && (entry.host == own.host || entry.covers(&own.host)),
                false => entry.covers(&own.host),
            };
            own.ports().iter().all(|port| outer.0.iter().filter(holds).any(|entry| entry.ports().contains(port)))
        })
    }
}

impl Entry {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let below = text.strip_prefix("*.");
        match Host::with_port(below.unwrap_or(text))? {
            (Host::Address(_), _) if below.is_some() => Err("`*.` goes before a domain, not an address"),
            (host, port) => Ok(Self { host, wildcard: below.is_some(), port }),
        }
    }

    fn of_url(url: &str) -> Option<Self> {
        let url = reqwest::Url::parse(url.trim()).ok()?;
        Some(Self { host: Host::parse(url.host_str()?).ok()?, wildcard: false, port: url.port_or_known_default() })
    }

    fn covers(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(domain), Host::Name(name)) if self.wildcard => {
                name.strip_suffix(domain).is_some_and(|front| front.ends_with('.'))
            }
            (own, other) => own == other,
        }
    }

    fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &DEFAULT_PORTS }
    }
}

impl Host {
    pub fn localhost() -> Self {
        Self::Name("localhost".into())
    }

    /// Reads `host` or `host:port`. An IPv6 address needs brackets only before a port.
    pub fn with_port(text: &str) -> Result<(Self, Option<u16>), &'static str> {
        if text.contains(['/', '@']) {
            return Err("expected `host` or `host:port`, with no scheme, user, path or address range");
        }
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok((IpAddr::from(address).into(), None));
        }
        let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return Ok((Self::parse(text)?, None));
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
        // Resolvers take `127.1` and `0x7f000001` for addresses.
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

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(IpAddr::V4(address)) => address.fmt(formatter),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }
    }
}

/// The entries, in an order of its own. Tools' digests are made of this, so it must not change.
impl fmt::Display for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|Entry { host, wildcard, port }| {
            let port = port.map(|port| format!(":{port}")).unwrap_or_default();
            format!("{}{host}{port}", if *wildcard { "*." } else { "" })
        });
        entries.collect::<Vec<_>>().join(", ").fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        let spelt =
            ["A.Example.", "a.example", "*.B.example.:8443", "::FFFF:10.0.0.1", "10.0.0.1.", "[0::1]:5", "[::2]"];
        assert_eq!(Network::of(&spelt).to_string(), "a.example, *.b.example:8443, 10.0.0.1, [::1]:5, [::2]");
    }

    #[test]
    fn an_entry_allows_its_host_and_ports_and_no_others() {
        let network = Network::of(&["a.example", "b.example:22", "*.c.example", "[::1]:5"]);
        let allows = |target: &str| {
            let (host, port) = Host::with_port(target).unwrap();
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
                assert!(Entry::parse(entry).is_err_and(|why| why.contains(cause)), "{entry}");
            }
        }
    }

    #[test]
    fn a_list_is_within_one_that_allows_all_of_it() {
        let outer = Network::of(&["a.example:80", "a.example:443", "b.example:443", "*.c.example"]);
        for entry in ["a.example", "b.example:443", "x.c.example:80", "*.c.example", "*.x.c.example"] {
            assert!(Network::of(&[entry]).is_within(&outer), "{entry}");
        }
        for entry in ["b.example", "*.a.example", "c.example", "*.example", "*.c.example:22", "10.0.0.1"] {
            assert!(!Network::of(&[entry]).is_within(&outer), "{entry}");
        }
    }
}
