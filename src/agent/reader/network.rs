//! Reads a list of hosts, such as the `network` of a sandbox or a tool.

use super::field::{self, FieldResult, YamlField};
use crate::agent::network::{AllowListEntry, NetworkAllowList, PUBLIC};

const MAX_NETWORK_ENTRIES: usize = 256;

/// Reads `false`, `public`, or a list of hosts that may hold `public` too.
pub fn network(field: &YamlField) -> FieldResult<NetworkAllowList> {
    if field.boolean().is_ok_and(|is_on| !is_on) {
        return Ok(NetworkAllowList::default());
    }
    if is_public(field) {
        return Ok(NetworkAllowList::public());
    }
    let items =
        field.items().map_err(|_| field.expected("false or a list of hosts, such as [pypi.org], or `public`"))?;
    if items.len() > MAX_NETWORK_ENTRIES {
        return Err(
            field.error(format!("more than {MAX_NETWORK_ENTRIES} hosts; use `*.domain` for those of one domain"))
        );
    }
    let list = if items.iter().any(is_public) { NetworkAllowList::public() } else { NetworkAllowList::default() };
    let hosts = items.iter().filter(|item| !is_public(item));
    let entries = hosts.filter_map(|item| network_entry(item).transpose()).collect::<FieldResult<Vec<_>>>()?;
    Ok(list.with_entries(entries))
}

fn is_public(field: &YamlField) -> bool {
    field.trimmed_text().is_ok_and(|text| text.eq_ignore_ascii_case(PUBLIC))
}

/// `$NAME` stands for the host of the URL in that environment variable. Returns `None` if the variable holds no URL.
fn network_entry(item: &YamlField) -> FieldResult<Option<AllowListEntry>> {
    let text = item.trimmed_text()?;
    match text.strip_prefix('$') {
        Some(name) if field::is_variable_name(name) => {
            Ok(std::env::var(name).ok().and_then(|url| AllowListEntry::from_url(&url)))
        }
        Some(_) => Err(item.expected("the name of a variable after `$`, as in $MIRROR_URL")),
        None => AllowListEntry::parse(text).map(Some).map_err(|message| item.error(message)),
    }
}
