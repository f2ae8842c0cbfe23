"""Rungway as users install it: from a wheel that is built from the sdist, and from a git URL. No network is used."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import REPOSITORY, git

PACKAGES = Path(sysconfig.get_path("purelib"))
USERS_MODULES = ("flows/__init__.py", "tasks.py", "ledger.py", "trainer.py")
OURS = "rungway, rungway.flows.ladder, rungway.tasks, rungway.ledger.books, rungway.trainer"
THEIRS = "flows, tasks, ledger, trainer"


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def copy_working_tree(folder):
    """What a commit of the working tree would hold, with its links as links."""
    listed = git(REPOSITORY, "-c", "safe.directory=*", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in map(os.fsdecode, listed.stdout.split(b"\0")[:-1]):
        if os.path.lexists(REPOSITORY / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)


def build_wheel(source):
    check(sys.executable, "-m", "build", "--no-isolation", "--outdir", source.parent / "dist", source)
    [wheel] = source.parent.glob("dist/*.whl")
    return wheel


def commit_to_git(source):
    git(source, "init")
    git(source, "add", "--all")
    git(source, "commit", "--message", "All of it")
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module", params=[build_wheel, commit_to_git], ids=["wheel", "git-url"])
def installed(request, tmp_path_factory):
    """A new virtual environment that borrows this one's libraries, but not its editable install of Rungway."""
    folder = tmp_path_factory.mktemp("installed")
    copy_working_tree(folder / "source")
    requirement = request.param(folder / "source")
    venv.create(folder / "env", symlinks=True)
    (site_packages(folder / "env") / "libraries.pth").write_text(str(PACKAGES))
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"
    check(folder / "env/bin/python", "-I", "-m", "pip", "install", "--ignore-installed", *offline, requirement)
    shutil.rmtree(folder / "source")
    return folder / "env"


@pytest.fixture
def user(project):
    """A project whose own modules have the names of our four top folders."""
    project.env.pop("PYTHONPATH", None)
    project.env["TESTS_FORK"] = "0"
    for name in USERS_MODULES:
        project.write(name, "OWNER = 'the user'")
    return project


def site_packages(environment):
    [folder] = environment.glob("lib/python*/site-packages")
    return folder


def files_in(package):
    names = set()
    for folder, _, files in os.walk(package, followlinks=True):
        if Path(folder).name != "__pycache__":
            names |= {Path(folder, name).relative_to(package).as_posix() for name in files}
    return names


def test_only_rungway_is_installed_and_all_its_files_are_real(installed):
    packages = site_packages(installed)
    assert {path.name for path in packages.iterdir() if path.suffix != ".dist-info"} == {"rungway", "libraries.pth"}
    assert [path for path in packages.rglob("*") if path.is_symlink()] == []
    names = files_in(packages / "rungway")
    assert {"prefect.yaml", "reports/templates/run.html", "example/messages.csv", "flows/ladder.py"} <= names
    # A run that was started from the repository's root leaves its ledger beside that package's source.
    source = {
        name for name in files_in(REPOSITORY / "rungway") if not name.startswith(("ledger/cost_", "ledger/leases/"))
    }
    assert names == source | {"prefect.yaml"}


@pytest.mark.parametrize("modules", [f"{OURS}, {THEIRS}", f"{THEIRS}, {OURS}"], ids=["ours-first", "theirs-first"])
def test_it_is_imported_beside_the_users_modules_of_the_same_names(installed, user, modules):
    program = f"import {modules}; print(rungway.flows.ladder.__file__, {{module.OWNER for module in ({THEIRS})}})"
    printed = user.run("-c", program, program=[installed / "bin/python"]).stdout
    assert printed == f"{site_packages(installed)}/rungway/flows/ladder.py {{'the user'}}\n"


def test_its_command_trains_reports_and_finds_its_deployments(installed, user, server):
    command = [installed / "bin/rungway"]
    user.env["PREFECT_API_URL"] = server.url
    result = json.loads(user.run("run", "data.csv", "--rungs", "classical-floor", "--json", program=command).stdout)
    assert result["ship"]["metrics"]["accuracy"] > 0.9
    assert "Ship classical-floor" in (user.root / result["report"]).read_text()
    printed = user.run("serve", "--prefect-file", program=command).stdout
    assert printed == f"{site_packages(installed)}/rungway/prefect.yaml\n"
