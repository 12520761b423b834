//! Finds elements and attributes by their local names, which the strict and the transitional form of docx share.

use roxmltree::Node;

pub(super) type Element<'a> = Node<'a, 'a>;

pub(super) fn children<'a>(parent: Element<'a>, name: &'static str) -> impl Iterator<Item = Element<'a>> {
    parent.children().filter(move |child| child.tag_name().name() == name)
}

pub(super) fn child<'a>(parent: Element<'a>, name: &'static str) -> Option<Element<'a>> {
    children(parent, name).next()
}

pub(super) fn attribute<'a>(element: Element<'a>, name: &str) -> Option<&'a str> {
    element.attributes().find(|attribute| attribute.name() == name).map(|attribute| attribute.value())
}

/// Returns the `val` of the element at `path` below `parent`, which is how docx gives a property.
pub(super) fn property<'a>(parent: Element<'a>, path: &[&'static str]) -> Option<&'a str> {
    attribute(path.iter().try_fold(parent, |parent, name| child(parent, name))?, "val")
}
