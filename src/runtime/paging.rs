//! Which part of a list a caller wants.

use std::fmt::Display;

use serde::Deserialize;
use utoipa::IntoParams;

use crate::core::protocol::{Error, Page};

const DEFAULT_LIMIT: i64 = 100;
const MAX_LIMIT: i64 = 1000;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// The most items that a caller wants of any list.
pub fn check_limit<T: Copy + Display + TryInto<i64>>(limit: T) -> Result<T, Error> {
    match limit.try_into() {
        Ok(1..=MAX_LIMIT) => Ok(limit),
        _ => Err(Error::invalid(format!("limit must be from 1 to {MAX_LIMIT}, not {limit}"))),
    }
}

impl Paging {
    pub(super) fn limit(&self) -> Result<i64, Error> {
        check_limit(self.limit.unwrap_or(DEFAULT_LIMIT))
    }

    pub(super) fn cursor<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, Error> {
        let unknown = || Error::invalid("cursor is not one that this list gave; pass on a page's `next` as it is");
        self.cursor.as_deref().map(|cursor| parse(cursor).ok_or_else(unknown)).transpose()
    }

    /// The cursor of a list that is ordered by one number.
    pub(super) fn number(&self) -> Result<Option<i64>, Error> {
        self.cursor(|cursor| cursor.parse().ok().filter(|number| *number >= 0))
    }

    /// `found` holds each item after its cursor, and more than the limit if there is a further page.
    pub(super) fn page<C: ToString, T>(&self, found: impl IntoIterator<Item = (C, T)>) -> Result<Page<T>, Error> {
        let mut found = found.into_iter();
        let (cursors, items): (Vec<_>, Vec<_>) = found.by_ref().take(self.limit()? as usize).unzip();
        Ok(Page { items, next: found.next().and(cursors.last()).map(C::to_string) })
    }

    /// A page of a list that is at hand, in the order of its unique names.
    pub(super) fn by_name<T>(&self, mut all: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Page<T>, Error> {
        all.sort_by(|a, b| name(a).cmp(name(b)));
        let later = all.into_iter().filter(|item| Some(name(item)) > self.cursor.as_deref());
        self.page(later.map(|item| (name(&item).to_owned(), item)))
    }
}
