"""Reads a document, and cuts it into passages that know where they came from."""

import codecs
import io
import logging
import re
import unicodedata
from collections.abc import Iterator

from .tool import Json, ToolError

MAX_PAGES = 5000
MAX_CHARACTERS = 5_000_000
MAX_PASSAGES = 10_000
# Where to cut, best first: after a paragraph, a sentence, a line, a word.
_BREAKS = [re.compile(pattern) for pattern in (r"\n\s*\n", r"[.!?]\s|\u3002", r"\n", r"\s")]
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def read_passages(name: str, data: bytes, size: int, overlap: int) -> tuple[list[Json], Json]:
    """Each passage's `content` with its `page` or `line`, and what there is to say of the document."""
    if not data:
        raise ToolError(f"{name} is empty.")
    is_pdf = name.lower().endswith(".pdf") or data.startswith(b"%PDF-")
    texts = _pdf_pages(name, data) if is_pdf else [_text(name, data)]
    passages: list[Json] = []
    for page, text in enumerate(texts, 1):
        line, counted = 1, 0
        for start, end in _spans(text, size, overlap):
            line, counted = line + text.count("\n", counted, start), start
            passages.append({"content": text[start:end].rstrip(), **({"page": page} if is_pdf else {"line": line})})
            if len(passages) > MAX_PASSAGES:
                raise ToolError(
                    f"{name} makes over {MAX_PASSAGES} passages. Raise chunk_size, lower chunk_overlap or split it."
                )
    if not passages:
        scanned = " If its pages are scanned images, it needs OCR first." if is_pdf else ""
        raise ToolError(f"{name} has no text.{scanned}")
    facts: Json = {"num_pages": len(texts)} if is_pdf else {}
    if blank := [page for page, text in enumerate(texts, 1) if not text.strip()]:
        facts |= {"num_pages_without_text": len(blank), "pages_without_text": blank[:50]}
    return passages, facts


def _spans(text: str, size: int, overlap: int) -> Iterator[tuple[int, int]]:
    start, length = 0, len(text.rstrip())
    while start < length:
        while text[start].isspace():
            start += 1
        end = start + size
        if end >= length:
            yield start, length
            return
        # A cut lies past the overlap, so every passage brings something new.
        earliest = start + max(size // 2, overlap + 1)
        for pattern in _BREAKS:
            if cuts := [match.end() for match in pattern.finditer(text, earliest, end)]:
                end = cuts[-1]
                break
        yield start, end
        space = _BREAKS[-1].search(text, end - overlap - 1, end)
        start = space.end() if space else end - overlap


def _text(name: str, data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("utf-8-sig", errors="replace")
            # A few bad bytes among good UTF-8 are damage. With no good sequence, it is the usual legacy encoding.
            if text.replace("\ufffd", "").isascii():
                text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise ToolError(f"{name} is neither a PDF nor text. Convert it to one of them.")
    _check_length(name, len(text))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _pdf_pages(name: str, data: bytes) -> list[str]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    pages, length = [], 0
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        # Many papers are encrypted only to restrict printing, and open with the empty password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise ToolError(f"{name} is encrypted and needs a password. Load a copy that has none.")
        if len(reader.pages) > MAX_PAGES:
            raise ToolError(f"{name} has over {MAX_PAGES} pages. Split it.")
        for page in reader.pages:
            # A font's table can yield half a surrogate pair, which no tokenizer takes.
            pages.append(page.extract_text().translate(_LIGATURES).encode(errors="replace").decode())
            length += len(pages[-1])
            _check_length(name, length)
    except ToolError:
        raise
    except Exception as error:  # A damaged file can make the parser raise anything.
        raise ToolError(f"{name} is corrupt, or not a PDF: {str(error)[:200]}") from error
    return pages


def _check_length(name: str, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise ToolError(f"{name} has over {MAX_CHARACTERS} characters. Split it.")
