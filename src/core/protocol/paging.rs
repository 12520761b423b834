//! Which part of a list a caller wants.

use std::fmt::Display;

use serde::Deserialize;
use utoipa::IntoParams;

use super::{Page, RequestError};

const DEFAULT_LIMIT: i64 = 100;
const MAX_LIMIT: i64 = 1000;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageRequest {
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// Checks the number of items that a caller asks for, which has the same bounds for every list.
pub fn check_limit<T: Copy + Display + TryInto<i64>>(limit: T) -> Result<T, RequestError> {
    match limit.try_into() {
        Ok(1..=MAX_LIMIT) => Ok(limit),
        _ => Err(RequestError::invalid(format!("limit must be from 1 to {MAX_LIMIT}, not {limit}"))),
    }
}

impl PageRequest {
    /// Returns the checked limit, or the default.
    pub fn limit(&self) -> Result<i64, RequestError> {
        check_limit(self.limit.unwrap_or(DEFAULT_LIMIT))
    }

    /// Returns the parsed cursor, if there is a cursor. `parse` returns `None` for a cursor that is invalid.
    pub fn cursor<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, RequestError> {
        let unknown =
            || RequestError::invalid("cursor is not one that this list gave; pass on a page's `next` as it is");
        self.cursor.as_deref().map(|cursor| parse(cursor).ok_or_else(unknown)).transpose()
    }

    /// Returns the cursor of a list that is ordered by one number.
    pub fn numeric_cursor(&self) -> Result<Option<i64>, RequestError> {
        self.cursor(|cursor| cursor.parse().ok().filter(|number| *number >= 0))
    }

    /// Builds a page. `found` yields pairs of a cursor and its item. It must yield more than the limit if there is a
    /// further page.
    pub fn page<C: ToString, T>(&self, found: impl IntoIterator<Item = (C, T)>) -> Result<Page<T>, RequestError> {
        let mut found = found.into_iter();
        let (cursors, items): (Vec<_>, Vec<_>) = found.by_ref().take(self.limit()? as usize).unzip();
        Ok(Page { items, next: found.next().and(cursors.last()).map(C::to_string) })
    }

    /// Returns a page of a list that is in memory, ordered by the items' unique names.
    pub fn page_by_name<T>(&self, mut all: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Page<T>, RequestError> {
        all.sort_by(|a, b| name(a).cmp(name(b)));
        let later = all.into_iter().filter(|item| Some(name(item)) > self.cursor.as_deref());
        self.page(later.map(|item| (name(&item).to_owned(), item)))
    }
}
