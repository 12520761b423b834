//! Converts the pages of a PDF to text, and to pictures for a model that sees.

mod pages;
mod picture;
mod text;

pub(super) use self::pages::convert;
