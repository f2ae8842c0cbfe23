"""Our packages have generic names, and Python and Prefect both put the user's folder first on the import path."""

import sys
import warnings
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

PACKAGES = ("flows", "tasks", "rungway_core", "leasing", "providers", "ledger", "trainer", "intake")
HOME = Path(__file__).parent.parent


def claim_packages() -> None:
    """Loads our own packages by their location, so that no later import can find the user's in their place."""
    shadows = []
    for name in PACKAGES:
        ours = PathFinder.find_spec(name, [str(HOME)])
        if ours is None or ours.origin is None or ours.loader is None:
            raise ImportError(f"Rungway's `{name}` package is missing from {HOME}. Install Rungway again.")
        if name in sys.modules:
            theirs = sys.modules[name]
            if not _same_file(getattr(theirs, "__file__", None), ours.origin):
                raise ImportError(
                    f"{theirs!r} is already imported, and shadows Rungway's own `{name}` package. "
                    "Rename it, or use the `rungway` command, which works from any folder."
                )
            continue
        found = PathFinder.find_spec(name)
        if found and found.origin and not _same_file(found.origin, ours.origin):
            shadows.append(found.origin)
        sys.modules[name] = module_from_spec(ours)
        ours.loader.exec_module(sys.modules[name])
    if shadows and not _is_our_command():
        warnings.warn(
            f"{', '.join(shadows)} would shadow Rungway's own packages of the same name. In this process those names "
            "now import Rungway's; rename yours if you need both.",
            RuntimeWarning,
            stacklevel=3,
        )


def _same_file(path: str | None, ours: str) -> bool:
    return path is not None and Path(path).resolve() == Path(ours).resolve()


def _is_our_command() -> bool:
    """It imports none of the user's code, so there is nothing to warn about."""
    return "rungway" in sys.orig_argv[:4] if sys.argv[:1] == ["-m"] else Path(sys.argv[0]).name == "rungway"
