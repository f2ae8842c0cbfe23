"""Joins standard-library modules of this package into one program, for a machine that has none of them."""

from pathlib import Path
from types import ModuleType

PROLOGUE = """\
import sys, types
package = sys.modules["providers.machine"] = types.ModuleType("providers.machine")
for name, source in {sources!r}:
    module = types.ModuleType(name)
    setattr(package, name, module)
    exec(compile(source, name, "exec"), module.__dict__)
"""


def one_program(main: ModuleType, *needs: ModuleType) -> str:
    """`main` runs as `__main__`, and can say `from providers import NAME` for each of the others."""
    named = [*((module.__name__.rpartition(".")[2], module) for module in needs), ("__main__", main)]
    return PROLOGUE.format(sources=[(name, Path(str(module.__file__)).read_text()) for name, module in named])
