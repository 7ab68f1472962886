"""The manual's links lead to files and headings that exist, and reach every page."""

import re

import pytest

from support.doc_pages import PAGES, ROOT, read_prose

LINK = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
# A file of the project that is named in code font.
PATH = re.compile(r"`(?:python )?((?:benchmarks|examples|include|lib|python|test)/[\w./-]+)[` ]")


@pytest.fixture(autouse=True)
def sources():
    if not (ROOT / "CMakeLists.txt").exists():
        pytest.skip("a release has no sources")


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_broken(page, prose):
    broken = [path for path in PATH.findall(prose) if not (ROOT / path).exists()]
    for link in LINK.findall(prose):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert list_broken(page, read_prose(page)) == []


def test_a_broken_link_is_found():
    prose = "`lib/No.cpp` [a](no.md) [b](tools.md#no) [c](#no) [d](tools.md#qgemm-run) [e](#chips)"
    broken = list_broken("docs/reference/chips.md", prose)
    assert broken == ["lib/No.cpp", "no.md", "tools.md#no", "#no"]


def test_the_readme_links_to_every_page():
    assert set(PAGES) - set(LINK.findall(read_prose("README.md"))) == {"README.md"}


def test_every_example_is_described():
    prose = read_prose("examples/README.md")
    assert [p.name for p in (ROOT / "examples").glob("*.mlir") if f"`{p.name}`" not in prose] == []
