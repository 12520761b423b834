//! Converts a web page to Markdown: its main content, with absolute links.

mod escapes;
mod formulas;
mod main_content;
mod page;
mod tables;

pub(super) use self::page::convert;
