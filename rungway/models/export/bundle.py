"""Joins modules into one file that imports nothing of Rungway's."""

import ast
import sys
from importlib.util import find_spec
from pathlib import Path

SHARED = ("rungway.trainer.decision", "rungway.models.export.standalone.runtime")


def bundle(*names: str) -> str:
    """Takes modules of `standalone`, each after those that it imports. The last one's docstring heads the file."""
    modules, imports, bodies = [*SHARED, *(f"{__package__}.standalone.{name}" for name in names)], [], []
    for module in modules:
        spec = find_spec(module)
        assert spec
        tree = ast.parse(source := Path(str(spec.origin)).read_text(encoding="utf-8"))
        own = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports += [ast.unparse(node) for node in own if getattr(node, "module", None) not in modules]
        bodies.append("\n".join(source.splitlines()[own[-1].end_lineno :]).strip())
    heading = "\n".join(sorted(set(imports), key=_place))
    return "\n\n\n".join([f'"""{ast.get_docstring(tree)}"""\n\n{heading}', *bodies]) + "\n"


def _place(line: str) -> tuple[bool, bool, str]:
    return line.split()[1].partition(".")[0] not in sys.stdlib_module_names, line.startswith("from"), line
