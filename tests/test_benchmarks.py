"""The benchmarks take hours, so a change that breaks one must show without running it."""

import ast
import pkgutil
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("benchmarks/*.py")), ids=lambda p: p.name
)
def test_what_a_benchmark_takes_from_nelsa_exists(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nelsa"):
            for alias in node.names:
                pkgutil.resolve_name(f"{node.module}.{alias.name}")
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "nelsa":
            pkgutil.resolve_name(f"nelsa.{node.attr}")
