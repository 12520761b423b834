//! Reports usage. This is a command, because it first brings the totals up to date.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{Command, CommandContext};
use crate::core::protocol::{Owner, Page, PageRequest, RequestError, UsageGroup, UsageGrouping, UsageRequest};
use crate::db::UsageSelection;

/// Begins each cursor, so that none is empty.
const CURSOR_PREFIX: &str = "u";

/// Lists the caller's own usage, or everybody's for an admin. The group without a key comes first, and the others follow
/// in the order of their keys.
pub struct ReportUsage {
    pub owner: Owner,
    pub request: UsageRequest,
}

impl Command for ReportUsage {
    type Output = Page<UsageGroup>;

    async fn execute(self, context: &CommandContext) -> Result<Page<UsageGroup>, RequestError> {
        let Self { owner, request } = self;
        let grouping = request.grouping()?;
        let selection = UsageSelection { user: (!owner.is_admin()).then_some(&owner), days: request.days()? };
        let paging = PageRequest { limit: request.limit, cursor: request.cursor };
        let limit = paging.limit()?;
        let first_value = paging.cursor(parse_cursor)?;

        context.db.roll_up_usage().await?;
        let mut reader = context.db.read().await?;
        let mut conn = reader.conn();
        let mut found = Vec::new();
        if let (UsageGrouping::Metadata(key), None) = (&grouping, &first_value)
            && let Some(counts) = conn.usage_without_metadata_key(&selection, key).await?
        {
            found.push((cursor_at(""), counts.into_group(None)));
        }
        let first_value = first_value.unwrap_or_default();
        for (value, counts) in conn.usage_groups(&selection, &grouping, &first_value, limit + 1).await? {
            // No value has a NUL, so this is the least value that comes later.
            let cursor = cursor_at(&format!("{value}\u{1}"));
            let is_nameless_user = grouping == UsageGrouping::User && value.is_empty();
            found.push((cursor, counts.into_group((!is_nameless_user).then_some(value))));
        }
        paging.page(found)
    }
}

fn cursor_at(first_value: &str) -> String {
    format!("{CURSOR_PREFIX}{}", URL_SAFE_NO_PAD.encode(first_value))
}

fn parse_cursor(cursor: &str) -> Option<String> {
    let bytes = URL_SAFE_NO_PAD.decode(cursor.strip_prefix(CURSOR_PREFIX)?).ok()?;
    String::from_utf8(bytes).ok().filter(|value| !value.contains('\0'))
}
