"""The files that are joined from our modules."""

import ast

import pytest

from rungway.trainer.bundle import bundle
from rungway.trainer.card import SCRIPT_MODULE
from rungway.trainer.rungs.table import RUNGS

EXPORT_SCRIPTS = [f"rungway.models.export.standalone.{name}" for name in ("predict", "modeling")]


@pytest.mark.parametrize("script", [SCRIPT_MODULE, *EXPORT_SCRIPTS])
def test_all_rungs_fit_into_one_file_that_imports_none_of_our_modules_and_no_scipy(script):
    """transformers refuses to load a file that names a missing package, even in a function that is never called."""
    tree = ast.parse(bundle([*(rung.standalone_module for rung in RUNGS.values()), script]).code)
    packages = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            packages |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            packages.add("." if node.level else node.module.partition(".")[0])
    assert "numpy" in packages
    assert packages.isdisjoint({".", "rungway", "trainer", "scipy", "sklearn"})


def test_two_meanings_of_one_name_are_refused(tmp_path, monkeypatch):
    (tmp_path / "clashing.py").write_text("from rungway.trainer.runtime.outputs import Output\n\nFLOOR = 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"`FLOOR` comes from clashing and rungway\.trainer\.runtime\.outputs"):
        bundle(["clashing"])
