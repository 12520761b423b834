//! Tells a command's programs where their proxy is.

use std::ffi::OsString;

use crate::agent::{NetworkAllowList, NetworkHost};

/// The proxy's port in the command's namespace, if it is free. It is below the ports that the kernel assigns, and is not a port that
/// servers commonly use.
pub const PORT: u16 = 31_280;

/// Returns the environment variables that point programs at the proxy. Loopback names that are not listed bypass the
/// proxy, and reach the command's own loopback.
pub fn variables(network: &NetworkAllowList, port: u16) -> impl Iterator<Item = (OsString, OsString)> {
    let url = format!("http://127.0.0.1:{port}");
    let is_own = |name: &&str| NetworkHost::parse_with_port(name).is_ok_and(|(host, _)| !network.lists(&host));
    let own = ["localhost", "127.0.0.1", "::1", "0.0.0.0"].into_iter().filter(is_own).collect::<Vec<_>>().join(",");
    [("http_proxy", url.clone()), ("https_proxy", url), ("no_proxy", own)]
        .into_iter()
        .flat_map(|(name, value)| [(name.into(), (&value).into()), (name.to_uppercase().into(), value.into())])
        .chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
}
