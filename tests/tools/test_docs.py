"""The commands that the manual shows, its links, and the examples."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from support import checks, needs
from tinsmith.boards import builtin_boards

PAGES = [needs.ROOT / "README.md", *sorted((needs.ROOT / "docs").glob("*.md"))]
tensorflow = [needs.package("tensorflow"), needs.program("qemu-system-arm")]


def blocks(page, language):
    text = (needs.ROOT / page).read_text("utf-8")
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("README.md", "seven"),
        ("docs/python.md", "Fraction(2, 3)"),
        pytest.param("docs/tutorial.md", "PASS", marks=tensorflow),
        pytest.param("docs/custom-operators.md", "PASS", marks=tensorflow),
    ],
)
def test_a_page_runs(tmp_path, page, shown):
    """On each of these, the Python comes first."""
    (tmp_path / "examples").symlink_to(needs.ROOT / "examples")
    commands = [line for line in blocks(page, "sh").splitlines() if line.startswith("tinsmith")]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = checks.python("-c", blocks(page, "python"), cwd=tmp_path)
    printed += checks.run(
        "sh", "-ec", "\n".join(commands), cwd=tmp_path, env={**os.environ, "PATH": path}
    )
    assert shown in printed


def test_the_demo(tmp_path):
    printed = checks.python(needs.ROOT / "examples/demo.py", cwd=tmp_path)
    assert re.search(r"seven\.png\n +[01]\.\d+  seven", printed)
    assert all(part in printed for part in ("PASS", "estimated cycles", "RAM", "Flash"))


@needs.package("tensorflow")
@pytest.mark.parametrize(
    ("name", "shown"), [("growing_array.py", "--max-items"), ("shared_gru.py", "(10, 3)")]
)
def test_an_example(name, shown):
    assert shown in checks.python(needs.ROOT / "examples" / name)


def test_the_operator_table_is_current():
    generator = runpy.run_path(str(needs.ROOT / "docs/generate.py"))
    assert generator["PATH"].read_text("utf-8") == generator["page"](), "Run docs/generate.py."


def test_each_boards_status_is_stated():
    text = (needs.ROOT / "docs/boards.md").read_text("utf-8")
    assert [
        b.name
        for b in builtin_boards().values()
        if f"| `{b.name}` | {b.target} | {b.status} |" not in text
    ] == []


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
