import re
import tomllib
from pathlib import Path

import pytest

import nelsa

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples_run():
    names = {}
    for page in ("python.md", "run-files.md"):
        for block in blocks(ROOT / "docs" / page, "python"):
            exec(block, names)
    assert names["spins"].shape == (10, 64)


def test_the_recipes_shown_are_valid():
    Path("data").symlink_to(ROOT / "data")
    shown = [tomllib.loads(block) for page in PAGES for block in blocks(page, "toml")]
    recipes = [
        {"lattice": {"name": "ising", "shape": [4], "beta": 1}} | each
        for each in shown
        if "project" not in each
    ]
    assert len(recipes) >= 4
    for recipe in recipes:
        assert nelsa.train(recipe, overrides=["train.steps=1"]).n == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
