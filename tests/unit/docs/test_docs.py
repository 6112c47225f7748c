"""The manual's links, test names and generated pages stay true."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import check_reference, flag_reference

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTS = "\n".join(
    path.read_text() for path in (ROOT / "tests").rglob("test_*.py") if path != Path(__file__)
)
ROWS = {"R": 13, "U": 43, "A": 29, "P": 8, "V": 8, "F": 10, "K": 19, "L": 17, "N": 58}


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_test_names_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in TESTS] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_flag_reference_is_current():
    assert (ROOT / "docs/flags.md").read_text() == flag_reference.render(), "run: make reference"


def test_the_table_of_checks_is_current():
    assert check_reference.PAGE.read_text() == check_reference.render(), "run: make reference"
    assert "**`NoRoom`**" in check_reference.render()


def test_every_id_is_carried_by_a_test():
    wanted = {f"{letter}{row:02}" for letter, rows in ROWS.items() for row in range(1, rows + 1)}
    wanted |= {f"B{defect}" for defect in range(1, 18)}
    collect = [sys.executable, "-m", "pytest", "--collect-only", "--quiet"]
    names = subprocess.run(collect, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert sorted(wanted - set(re.findall(r"(?<![^\W_])[A-Z]\d\d?(?![^\W_])", names))) == []
