"""Checks the crate's public Rust API against rust-api.txt. With --add, writes what is new into that file.

The API is read from rustdoc's pages, since its JSON needs a nightly toolchain. Each line is an item, a field, a
variant, a method or a trait impl. A line may be added, and none may ever go.
"""

import html
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LISTED = Path(__file__).with_name("rust-api.txt")
PAGES = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "doc/holdfast"

# The sections that say what the crate promises. The others follow from these, or belong to other crates.
OWN = {"fields", "variants", "implementations", "required-methods", "provided-methods", "required-associated-types"}
IMPLS = {"trait-implementations", "synthetic-implementations", "foreign-impls", "implementors"}
UNSTABLE_TRAITS = re.compile(r"\b(Freeze|UnsafeUnpin|StructuralPartialEq|UnwindSafe|RefUnwindSafe) for ")

SECTION = re.compile(r'<h2 id="([\w-]+)" class="[^"]*section-header')
IMPL = re.compile(r'<h3 class="code-header">(.*?)</h3>|<h4 class="code-header">(type .*?)</h4>', re.S)
MEMBER = re.compile(
    r'<h[34] class="code-header">(.*?)</h[34]>|id="(?:structfield|variant\.(\w+)\.field)\.\w+"[^>]*>(.*?)</code>', re.S
)


def plain(markup: str) -> str:
    """One line of Rust, however it was wrapped."""
    markup = re.sub(r'<a [^>]*class="(anchor|tooltip)[^>]*>.*?</a>|<summary.*?</summary>', "", markup)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())
    return re.sub(r"(?<=\() |,? (?=\))|,$", "", text)


def lines_of(page: str) -> Iterator[str]:
    declaration = plain(re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.S)[1])
    head, _, body = declaration.partition(" {")
    yield head + (" { .. }" if "/* private fields */" in body else "")
    # These cannot grow without breaking a program, so they are listed whole.
    if "#[non_exhaustive]" not in head and "/* private fields */" not in body and body:
        yield f"{head} {{{body.partition('// Provided method')[0].rstrip('} ')} }}"

    parts = SECTION.split(page)
    for section, content in zip(parts[1::2], parts[2::2], strict=True):
        if section in IMPLS:
            impls = (plain(header or associated) for header, associated in IMPL.findall(content))
            yield from (line for line in impls if not UNSTABLE_TRAITS.search(line))
        elif section in OWN:
            for header, variant, field in MEMBER.findall(content):
                yield plain(header or f"{variant}.{field}")


def current() -> set[str]:
    subprocess.run(["cargo", "doc", "--locked", "--no-deps", "--lib"], cwd=ROOT, check=True)
    items = re.findall(r'<li><a href="([^"]+)">([\w:]+)</a></li>', (PAGES / "all.html").read_text())
    return {f"{name}: {line}" for page, name in items for line in lines_of((PAGES / page).read_text())}


def main() -> str | None:
    found, listed = current(), set(LISTED.read_text().splitlines())
    if gone := listed - found:
        return "\n".join(["These were released, and have gone or changed:", *sorted(gone)])
    if sys.argv[1:] == ["--add"]:
        LISTED.write_text("".join(f"{line}\n" for line in sorted(found)))
    elif new := found - listed:
        return "\n".join([f"These are new. To release them, run `python3 {sys.argv[0]} --add`:", *sorted(new)])
    return None


if __name__ == "__main__":
    sys.exit(main())
