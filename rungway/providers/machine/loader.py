"""The beginning of every program that is sent to a machine, where Rungway is not installed.

`rungway.providers.job.one_program` appends a call of `load` with the sources of the modules that the program needs.
"""

import sys
from pathlib import Path
from types import ModuleType

PACKAGE = "rungway.providers.machine"


# The annotation is quoted so that a pod whose Python is too old for a job can still run its watchdog.
def load(sources: "list[tuple[str, str]]") -> None:
    """Runs each source as a module of `PACKAGE`. The last one is named `__main__`, and is the program itself."""
    package = ModuleType(PACKAGE)
    sys.modules[PACKAGE] = package
    for name, source in sources:
        module = ModuleType(name)
        vars(module)["__source__"] = source
        setattr(package, name, module)
        exec(compile(source, name, "exec"), vars(module))


def source_of(module: ModuleType) -> str:
    """Works both for a module that was imported from its file, and for one that `load` made."""
    if "__source__" in vars(module):
        return str(vars(module)["__source__"])
    return Path(str(module.__file__)).read_text(encoding="utf-8")
