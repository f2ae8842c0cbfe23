"""Joins some of our modules into one file that runs without Rungway.

The modules are read and not imported, so writing a file that needs torch does not load torch. In the file they share
one namespace. So they must import each other at the top, as `from MODULE import NAME`, and their names must differ.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

TOP_PACKAGE = __name__.partition(".")[0]
TAKEN_OVER = {"Model"}
"""A script gives this name to its own subclass of the runtime's class, which nothing refers to after that."""


@dataclass(frozen=True)
class Bundle:
    code: str
    packages: list[str]
    """What it imports at its top, apart from the standard library."""


@dataclass(frozen=True)
class ForeignImport:
    module: str
    name: str | None = None
    """It is None if the module itself is imported."""
    alias: str | None = None

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def bound_name(self) -> str:
        return self.alias or self.name or self.package

    @property
    def clause(self) -> str:
        """Gives what follows the word `import`."""
        imported = self.name or self.module
        return f"{imported} as {self.alias}" if self.alias else imported


@dataclass(frozen=True)
class SourceModule:
    name: str
    docstring: str
    own_imports: list[str]
    foreign_imports: list[ForeignImport]
    defined_names: list[str]
    body: str
    """Its text after the imports."""


def bundle(names: Sequence[str]) -> Bundle:
    """Takes the modules' full names, and adds those that they import. The last is the script, and heads the file."""
    modules: dict[str, SourceModule] = {}
    for name in names:
        _add_after_its_imports(name, modules)
    _refuse_clashes(modules.values())

    *libraries, script = modules.values()
    imports = {foreign for module in modules.values() for foreign in module.foreign_imports}
    standard = {foreign for foreign in imports if foreign.package in sys.stdlib_module_names}
    installed = imports - standard
    heading = "\n\n".join([f'"""{script.docstring}"""', _import_lines(standard), _import_lines(installed)])
    sections = [f"# {module.docstring.splitlines()[0]}\n\n{module.body}" for module in libraries]
    code = "\n\n\n".join([heading, *sections, script.body]) + "\n"
    return Bundle(code, sorted({foreign.package for foreign in installed}))


def _add_after_its_imports(name: str, modules: dict[str, SourceModule]) -> None:
    if name not in modules:
        module = _read_module(name)
        for imported in module.own_imports:
            _add_after_its_imports(imported, modules)
        modules[name] = module


@cache
def _read_module(name: str) -> SourceModule:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"There is no module {name} to bundle.", name=name)
    source = Path(spec.origin).read_text(encoding="utf-8")
    tree = ast.parse(source)

    own_imports: list[str] = []
    foreign_imports: list[ForeignImport] = []
    last_import_line = 0
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            foreign_imports += [ForeignImport(alias.name, alias=alias.asname) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            imported = resolve_name("." * statement.level + (statement.module or ""), spec.parent)
            if imported.partition(".")[0] == TOP_PACKAGE:
                own_imports.append(imported)
            else:
                foreign_imports += [ForeignImport(imported, alias.name, alias.asname) for alias in statement.names]
        else:
            continue
        last_import_line = statement.end_lineno or statement.lineno

    body = "\n".join(source.split("\n")[last_import_line:]).strip()
    docstring = ast.get_docstring(tree) or name
    return SourceModule(name, docstring, own_imports, foreign_imports, list(_defined_names(tree)), body)


def _defined_names(tree: ast.Module) -> Iterator[str]:
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def _refuse_clashes(modules: Iterable[SourceModule]) -> None:
    """A name with two meanings would silently change what the earlier module does."""
    origins: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        for name in module.defined_names:
            origins[name].add(module.name)
        for foreign in module.foreign_imports:
            origins[foreign.bound_name].add(foreign.module)
    for name, places in origins.items():
        if len(places) > 1 and name not in TAKEN_OVER:
            raise ValueError(f"`{name}` comes from {' and '.join(sorted(places))}, which cannot share one file.")


def _import_lines(imports: Iterable[ForeignImport]) -> str:
    plain_lines = []
    clauses_by_module = defaultdict(list)
    for foreign in sorted(imports, key=lambda foreign: (foreign.module, foreign.clause)):
        if foreign.name is None:
            plain_lines.append(f"import {foreign.clause}")
        else:
            clauses_by_module[foreign.module].append(foreign.clause)
    from_lines = [f"from {module} import {', '.join(clauses)}" for module, clauses in clauses_by_module.items()]
    return "\n".join([*plain_lines, *from_lines])
