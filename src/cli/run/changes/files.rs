//! Reads the files of a `changes` interrupt from the API, a page at a time.

use serde_json::Value;

use crate::cli::CliResult;
use crate::cli::client::{ApiClient, json_items, json_str, url_encode};
use crate::text::harmless;

const PAGE_FILES: usize = 100;
pub const WORKSPACE_PREFIX: &str = "/workspace/";

/// The files that an execution waits to write, as far as they have been read.
pub struct ChangedFiles<'a> {
    api: &'a ApiClient,
    route: String,
    pub loaded: Vec<Value>,
    /// The part of the query that asks for the next page. This is `None` once the last page has been read.
    next_page: Option<String>,
}

impl<'a> ChangedFiles<'a> {
    /// `execution` is the execution's path in the API.
    pub fn new(api: &'a ApiClient, execution: &str) -> Self {
        Self { api, route: format!("{execution}/changes"), loaded: Vec::new(), next_page: Some(String::new()) }
    }

    /// Reads pages until `count` files are loaded, or all of them are.
    pub async fn load(&mut self, count: usize) -> CliResult {
        while self.loaded.len() < count
            && let Some(cursor) = &self.next_page
        {
            let page = self.get(&format!("limit={PAGE_FILES}{cursor}")).await?;
            self.loaded.extend_from_slice(json_items(&page["items"]));
            self.next_page = page["next"].as_str().map(|next| format!("&cursor={}", url_encode(next)));
        }
        Ok(())
    }

    /// Returns the file at this index with its whole patch, or `None` if there are not so many files.
    pub async fn whole_file(&mut self, index: usize) -> CliResult<Option<Value>> {
        self.load(index + 1).await?;
        let Some(file) = self.loaded.get(index) else { return Ok(None) };
        if !is_cut(json_str(&file["patch"])) {
            return Ok(Some(file.clone()));
        }
        let page = self.get(&format!("path={}", url_encode(json_str(&file["path"])))).await?;
        Ok(Some(json_items(&page["items"]).first().unwrap_or(file).clone()))
    }

    async fn get(&self, query: &str) -> CliResult<Value> {
        let path = format!("{}?{query}", self.route);
        let page = self.api.retry_until_available(|| self.api.get(&path)).await;
        page.map_err(|problem| format!("cannot read the changes: {}", problem.detail))
    }
}

/// A patch that was cut ends with a note in brackets. A line of the file never looks so, since it begins with a sign.
pub fn is_cut(patch: &str) -> bool {
    patch.lines().next_back().is_some_and(|line| line.starts_with('[') && line.contains(" cut "))
}

/// Returns an agent path as one harmless line. A path in the workspace is shown relative to the workspace.
pub fn short_path(path: &Value) -> String {
    let path = json_str(path);
    let relative = path.strip_prefix(WORKSPACE_PREFIX).unwrap_or(path);
    harmless::visible(relative).replace('\n', "<U+000A>").replace('\t', "<U+0009>")
}
