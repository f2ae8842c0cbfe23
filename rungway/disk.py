"""Says plainly why a path cannot be written, whichever library was writing."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rungway.data.errors import DataError
from rungway.errors import ConfigError, ExportError
from rungway.trainer.errors import SetupError
from rungway.wording import short

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
NOT_ALLOWED = errno.EROFS, errno.EACCES


def require_a_place_for_a_folder(folder: Path) -> None:
    """Takes the resolved path of a folder that is to be made, or replaced in one step."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise ConfigError(f"{short(nearest)} is a file, and a folder is needed there. Choose another path.")
    # Replacing it would leave this process, and the user's shell, in a folder that no longer exists.
    if Path.cwd().is_relative_to(folder):
        raise ConfigError(f"{folder} is or holds the current folder, so it cannot be replaced. Name one inside it.")


@contextmanager
def explaining_failed_writes(path: Path) -> Iterator[None]:
    """`path` must be replaced whole, since the message says that it is as it was."""
    try:
        yield
    except (ConfigError, ExportError, DataError, SetupError):
        raise
    except Exception as error:
        # Libraries in Rust and C++ keep only the text of the system's error.
        code = next((code for code in (*NO_ROOM, *NOT_ALLOWED) if os.strerror(code) in str(error)), None)
        if code is None:
            raise
        remedy = "Make room on its disk" if code in NO_ROOM else "Make its folder writable"
        cause = f"{short(path)} cannot be written ({os.strerror(code)}), and is as it was."
        raise ExportError(f"{cause} {remedy}, and try again.") from None
