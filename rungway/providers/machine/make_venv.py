"""Creates a virtual environment, and prints what the Python that made it has installed, as its last line of JSON.

`requirements` hands this file's source to the user's Python, which may be older than the runner's.
"""

import sys


def main(folder: str) -> None:
    # The working folder leaves the path before anything is imported, since the user's files may shadow any module.
    sys.path[:] = [path for path in sys.path if path]
    import json
    import site
    import sysconfig
    import venv

    # `system_site_packages` would show the base interpreter's packages, and this Python may be an environment's.
    venv.EnvBuilder(symlinks=True, with_pip=False).create(folder)
    known_sites = [*site.getsitepackages(), site.getusersitepackages()]
    commands = []
    torch_version = None
    try:
        from importlib import metadata

        for package in metadata.distributions():
            commands += [entry.name for entry in package.entry_points if entry.group == "console_scripts"]
        torch_version = metadata.version("torch")
    except Exception:  # This Python may lack `metadata` or torch, or have a broken package.
        pass
    installed = {
        "sites": [path for path in sys.path if path in known_sites],
        "commands": commands,
        "torch": torch_version,
        "scripts": [sysconfig.get_path("scripts"), site.getuserbase() + "/bin"],
    }
    print("\n" + json.dumps(installed))


if __name__ == "__main__":
    main(sys.argv[1])
