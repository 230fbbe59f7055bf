"""Run the examples in the documentation, and check its links."""

import re
import shlex
import subprocess
import sys

import pytest
from locations import PROJECT_DIRECTORY

PAGES = [PROJECT_DIRECTORY / "README.md", *sorted((PROJECT_DIRECTORY / "docs").glob("*.md"))]


def read_code_blocks(page):
    """Return (language, code) for each fenced block in `page`."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def has_python_example(page):
    return any(language == "python" for language, _ in read_code_blocks(page))


def read_heading_anchors(page):
    """Return the anchor that GitHub generates for each heading in `page`."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


# tests/plugins/ runs the examples in plugins.md.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem != "plugins" and has_python_example(page)],
    ids=lambda page: page.stem,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in read_code_blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif page.stem in ("study", "prediction"):
            for command in code.splitlines():
                subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_linked_files_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_linked_headings_exist(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text("utf-8"))
    broken_links = [
        f"{target}#{anchor}"
        for target, anchor in links
        if anchor not in read_heading_anchors(page.parent / (target or page.name))
    ]
    assert broken_links == []
