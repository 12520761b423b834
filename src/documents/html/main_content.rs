//! Finds the main content of a page.
//!
//! Only what the page itself marks is left out. Scoring paragraphs, as a browser's reader view does, also drops the
//! tables, lists and short sections that make up a reference page.

use dom_query::{Document, Selection};

/// These never hold text for a reader.
const INVISIBLE: &str = "script, style, noscript, template, svg, canvas, iframe, object, select, dialog:not([open])";
/// The parts that a site repeats on each page.
const SITE_FURNITURE: &str = "nav, [role=navigation], [role=banner], [role=contentinfo], [role=search]";
/// These belong to the site too, unless they are within its content.
const OUTER_FURNITURE: &str = "header, footer, aside, [role=complementary], #header, #footer, #sidebar, #nav, #menu, \
    .footer, .sidebar, .nav, .navbar, .menu";
/// The ways in which a page marks its content, best first.
const CONTENT_MARKS: [&str; 3] = ["main, [role=main]", "article", "#content, #main, #main-content"];

/// Removes what is not content from the document, and returns the element that holds the rest.
pub(super) fn select(document: &Document) -> Selection<'_> {
    let body = document.select("body");
    body.select(INVISIBLE).remove();
    let page_prose = prose_length(&body);
    // An element that holds most of the page is content, whatever it is called.
    let remove_unless_content = |element: Selection| {
        if 2 * prose_length(&element) <= page_prose && !element.select("main, [role=main]").exists() {
            element.remove();
        }
    };
    body.select(SITE_FURNITURE).iter().for_each(remove_unless_content);
    for element in body.select(OUTER_FURNITURE).iter() {
        if !element.ancestors(None).is("main, [role=main], article, section") {
            remove_unless_content(element);
        }
    }
    let remaining_prose = prose_length(&body);
    let marked = CONTENT_MARKS.iter().map(|mark| body.select(mark)).find(|found| {
        // Several marks are a list of posts, all of which count.
        found.length() == 1 && !found.text().trim().is_empty() && 2 * prose_length(found) >= remaining_prose
    });
    marked.unwrap_or(body)
}

/// Counts the characters that are neither white space nor in a link.
fn prose_length(element: &Selection) -> usize {
    let length = |part: &Selection| part.text().chars().filter(|character| !character.is_whitespace()).count();
    length(element).saturating_sub(length(&element.select("a[href]")))
}
