//! Decodes a page, prepares its links and code blocks, and has `htmd` write it.

use dom_query::{Document, NodeRef, Selection};
use encoding_rs::{Encoding, UTF_8};
use htmd::HtmlToMarkdown;
use htmd::options::{BulletListMarker, Options};
use reqwest::Url;

use super::{escapes, formulas, main_content, tables};
use crate::documents::conversion::{ConversionError, ConversionResult};
use crate::documents::format::MediaType;

/// The bytes at the start of a page in which it may declare its charset.
const CHARSET_SEARCH_BYTES: usize = 16 << 10;

pub(in crate::documents) fn convert(bytes: &[u8], url: &str, charset: Option<&str>) -> ConversionResult<String> {
    let encoding = charset.and_then(|label| Encoding::for_label(label.as_bytes())).or_else(|| own_encoding(bytes));
    // A BOM beats any declaration.
    let document = Document::from(&*encoding.unwrap_or(UTF_8).decode(bytes).0);
    let url = Url::parse(url).map_err(ConversionError::damaged)?;
    let base = document.select("base[href]").attr("href").and_then(|href| url.join(&href).ok()).unwrap_or(url);
    let title = document.select("head > title").text().split_whitespace().collect::<Vec<_>>().join(" ");
    let next_page = refresh_target(&document, &base);

    let content = main_content::select(&document);
    make_links_absolute(&content, &base);
    drop_idle_links(&content);
    simplify_code_blocks(&content);
    mark_raised_and_struck_text(&content);
    formulas::write_as_text(&content);
    tables::make_rectangular(&content);
    escapes::hide_characters(&content);
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        pad_table_cells: false,
        bare_pre_as_code_block: true,
        ..Options::default()
    };
    let converter = HtmlToMarkdown::builder().options(options).build();
    let markdown = converter.convert(&*content.inner_html()).map_err(ConversionError::damaged)?;
    let markdown = escapes::restore_characters(&markdown);
    let markdown = match (markdown.trim(), next_page) {
        ("", None) => "[The page has no text. It may need JavaScript, which is not run.]".to_owned(),
        (markdown, None) => markdown.to_owned(),
        (markdown, Some(url)) => format!("[The page sends a browser on to {url}]\n\n{markdown}").trim_end().to_owned(),
    };
    Ok(if title.is_empty() { markdown } else { format!("Title: {title}\n\n{markdown}") })
}

/// Returns the encoding that a `meta` element declares.
fn own_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let start = Document::from(&*String::from_utf8_lossy(&bytes[..bytes.len().min(CHARSET_SEARCH_BYTES)]));
    let declared = start.select("meta[charset], meta[http-equiv=content-type i]").iter().find_map(|meta| {
        let label = meta.attr("charset").map(|label| label.to_string());
        Encoding::for_label(label.or_else(|| MediaType::parse(&meta.attr("content")?).charset)?.as_bytes())
    });
    // A page in which the declaration could be read as ASCII is not UTF-16, whatever it says.
    declared.map(Encoding::output_encoding)
}

/// Returns where a `meta` element redirects to, as with `0; url=../latest/`. A site of static files has no other way.
fn refresh_target(document: &Document, base: &Url) -> Option<Url> {
    let instruction = document.select("head > meta[http-equiv=refresh i]").attr("content")?;
    let (_delay, target) = instruction.split_once([';', ','])?;
    let labelled = target.split_once('=').filter(|(label, _)| label.trim().eq_ignore_ascii_case("url"));
    let target = labelled.map_or(target, |(_, url)| url).trim_matches([' ', '"', '\'']);
    base.join(target).ok().filter(|url| !target.is_empty() && matches!(url.scheme(), "http" | "https"))
}

/// An address that cannot be followed, such as a script or an image's own bytes, is dropped.
fn make_links_absolute(content: &Selection, base: &Url) {
    for (selector, attribute) in [("a[href]", "href"), ("img[src]", "src")] {
        for element in content.select(selector).iter() {
            element.remove_attr("title");
            match base.join(&element.attr_or(attribute, "")) {
                Ok(url) if !matches!(url.scheme(), "javascript" | "data" | "blob") => {
                    element.set_attr(attribute, url.as_str());
                }
                _ => element.remove_attr(attribute),
            }
        }
    }
}

/// Drops the links that show nothing, and those by which a heading leads to itself.
fn drop_idle_links(content: &Selection) {
    for link in content.select("a[href]").iter() {
        let is_anchor = link.attr_or("href", "").contains('#');
        // The range is for private use, as by a font of icons.
        let is_mark = |character| matches!(character, '#' | '¶' | '§' | '\u{200b}' | '\u{e000}'..='\u{f8ff}');
        let is_idle = link.text().trim().chars().all(|character| is_anchor && is_mark(character));
        if is_idle && !link.select("img").exists() {
            link.replace_with_html(" ");
        }
    }
    content.select(":is(h1, h2, h3, h4, h5, h6) > a[href*='#']:only-child").rename("span");
}

/// Markdown has no superscript, and without a mark 2 to the 7th would read as 27. A raised link is a footnote.
fn mark_raised_and_struck_text(content: &Selection) {
    for raised in content.select("sup:not(:has(a), a sup)").iter().filter(|it| !it.text().trim().is_empty()) {
        let is_one_word = raised.text().chars().all(char::is_alphanumeric);
        raised.prepend_html(if is_one_word { "^" } else { "^(" });
        raised.append_html(if is_one_word { "" } else { ")" });
    }
    for struck in content.select("del, s, strike").iter() {
        struck.prepend_html("~~");
        struck.append_html("~~");
    }
}

/// Leaves only the text in each code block, without the links and colours of a highlighter, and keeps its language.
fn simplify_code_blocks(content: &Selection) {
    for block in content.select("pre").iter() {
        let language = language_of(&block);
        let mut text = String::new();
        block.nodes().iter().for_each(|node| push_code_text(node, &mut text));
        block.set_html("<code></code>");
        let code = block.select("code");
        code.set_text(&text);
        if let Some(language) = language {
            code.set_attr("class", &format!("language-{language}"));
        }
    }
}

/// Some highlighters make each line a `div`, with no line feed between them.
fn push_code_text(parent: &NodeRef, text: &mut String) {
    for node in parent.children() {
        if node.is_text() {
            text.push_str(&node.text());
        } else if node.has_name("br") {
            text.push('\n');
        } else if node.has_name("div") {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            let start = text.len();
            push_code_text(&node, text);
            let has_line_feed = node.next_sibling().is_some_and(|next| next.is_text() && next.text().starts_with('\n'));
            if !has_line_feed && !text[start..].ends_with('\n') {
                text.push('\n');
            }
        } else {
            push_code_text(&node, text);
        }
    }
}

fn language_of(block: &Selection) -> Option<String> {
    [block.select("code"), block.clone(), block.ancestors(Some(2))].iter().flat_map(Selection::iter).find_map(|it| {
        let classes = it.class()?;
        let prefixes = ["language-", "lang-", "highlight-source-", "highlight-"];
        let language =
            classes.split_whitespace().find_map(|class| prefixes.iter().find_map(|prefix| class.strip_prefix(prefix)));
        language.map(str::to_owned)
    })
}
