"""Every relative link in the README and the docs leads to a file, and to a heading that it has."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from lab import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("samplecfg/*/README.md"))]


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them. A heading that is repeated gets a number."""
    tokens, seen, anchors = tokens_of(page), Counter(), set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return anchors


def links_of(page):
    parts = (part for token in tokens_of(page) for part in token.children or ())
    return [part.attrs.get("href") or part.attrs["src"] for part in parts if part.type in ("link_open", "image")]


def is_broken(link, page):
    url = urlsplit(link)
    if url.scheme:
        return False
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return True
    return bool(url.fragment) and (target.suffix != ".md" or unquote(url.fragment) not in anchors_of(target))


def broken_links_of(page):
    return [link for link in links_of(page) if is_broken(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_has_no_broken_links(page):
    assert broken_links_of(page) == []


@pytest.mark.parametrize(
    ("markdown", "broken"),
    [
        ("[a](other.md) [b](other.md#what-stays-and---id) [c](#here) [d](https://example.com/gone.md)", []),
        ("[a](other.md#limits-1)", []),
        ("`[a](gone.md)`", []),
        ("[a link over\ntwo lines](gone.md)", ["gone.md"]),
        ("| Page |\n|---|\n| [a](other.md#gone) |", ["other.md#gone"]),
        ("![a](gone.svg)", ["gone.svg"]),
        ("[a](#limits)", ["#limits"]),
        ("[a](other.md#a-comment)", ["other.md#a-comment"]),
    ],
)
def test_broken_links_are_found(tmp_path, markdown, broken):
    (tmp_path / "other.md").write_text("## What stays, and `--id`\n## Limits\n## Limits\n```sh\n# A comment\n```\n")
    (tmp_path / "page.md").write_text(f"# Here\n\n{markdown}\n")
    assert broken_links_of(tmp_path / "page.md") == broken
