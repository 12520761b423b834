//! Writes MathML as text. Without a mark for its layout, 2 to the 3rd would read as 23, and a half as 12.

use dom_query::Selection;

/// The parts of a formula, with what goes before and after each.
const MARKS: [(&str, &str, &str); 7] = [
    ("msub > :nth-child(2), msubsup > :nth-child(2)", "_(", ")"),
    ("msup > :nth-child(2), msubsup > :nth-child(3)", "^(", ")"),
    ("mfrac > :nth-child(1)", "(", ")/"),
    ("mfrac > :nth-child(2)", "(", ")"),
    ("msqrt", "√(", ")"),
    ("mroot > :nth-child(1)", "(", ")"),
    ("mroot > :nth-child(2)", "^(1/(", "))"),
];

/// Gives a formula's TeX source if the page has it. It is put in a code span, where a backslash is not escaped.
pub(super) fn write_as_text(content: &Selection) {
    for formula in content.select("math").iter() {
        let annotation = || formula.select("annotation[encoding='application/x-tex']").text();
        let source = formula.attr("alttext").unwrap_or_else(annotation);
        let source = source.split_whitespace().collect::<Vec<_>>().join(" ");
        if !source.is_empty() {
            formula.rename("code");
            formula.set_text(&source);
            continue;
        }
        for (selector, before, after) in MARKS {
            for part in formula.select(selector).iter() {
                part.prepend_html(before);
                part.append_html(after);
            }
        }
    }
}
