"""`--requirements` with the real pip, on a machine whose Python is a virtual environment with a torch of its own."""

import json
import os
import subprocess
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from tests.providers.rigs import local
from tests.providers.test_contract import Launched

SHOW = "import {0}; print('{0}', {0}.version, 'own' if '/machines/' in {0}.__file__ else 'machine')"
TORCHRUN = "def main():\n    import sys\n    exec(sys.argv[1])\n"
DEBIANS = Path("/usr/bin/python3")


def contents(name, version, *needs):
    about = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}.py": f"version = {version!r}\n{TORCHRUN}",
        f"{about}/METADATA": metadata + "".join(f"Requires-Dist: {need}\n" for need in needs),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[console_scripts]\n{name}run = {name}:main\n",
    }
    return files | {f"{about}/RECORD": "".join(f"{path},,\n" for path in (*files, f"{about}/RECORD"))}


def wheel(folder, name, version, *needs, **more):
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as file:
        for inner, text in (contents(name, version, *needs) | more).items():
            file.writestr(inner, text)
    return path


def files_of(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if path.suffix != ".pyc" and not path.is_dir()}


@pytest.fixture
def rig(tmp_path, monkeypatch):
    venv.create(machine := tmp_path / "machine", symlinks=True)
    site = next(machine.glob("lib/*/site-packages"))
    (site / "pip").symlink_to(Path(pip.__file__).parent)
    for inner, text in (contents("torch", "1+cu128") | contents("tidy", "1")).items():
        (site / inner).parent.mkdir(exist_ok=True)
        (site / inner).write_text(text)
    (machine / "bin/torchrun").write_text(f"#!{machine}/bin/python\nimport torch\ntorch.main()\n")
    (machine / "bin/torchrun").chmod(0o755)
    (index := tmp_path / "index").mkdir()
    for name, version, *needs in [
        ("torch", "2"),
        ("tidy", "2"),
        ("peft", "1", "torch"),
        ("torchvision", "0.1", "torch==1"),
        ("torchvision", "0.2", "torch==2"),
        ("vision", "1", "torch==1"),
        ("vision", "2", "torch==2"),
    ]:
        wheel(index, name, version, *needs)
    monkeypatch.setenv("PATH", f"{machine / 'bin'}{os.pathsep}{os.environ['PATH']}")
    with local(tmp_path / "with space") as rig:
        rig.machine, rig.site, rig.index = machine, site, index
        yield rig


def run(rig, needs, script, env=None, **job):
    """Gives the manifest, the lines of the log and the warnings. The machine's own environment must stay as it is."""
    (requirements := rig.index.parent / "needs.txt").write_text(needs)
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(rig.index), "PYTHONDONTWRITEBYTECODE": "", **(env or {})}
    before = files_of(rig.machine)
    launched = Launched(rig, script, requirements=requirements, env=env, **job)
    manifest, events = launched.manifest(), map(json.loads, launched.read("events.jsonl").splitlines())
    assert files_of(rig.machine) == before
    warnings = [event["message"] for event in events if event["event"] == "warning"]
    return manifest, launched.read("job.log").decode().splitlines(), warnings


def shown(program, *names):
    return "".join(f'{program} "{SHOW.format(name)}"; ' for name in names)


def test_the_machines_torch_is_kept_and_every_way_to_start_python_sees_the_rest(rig, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "editable.py").write_text("version = 1")
    own = wheel(tmp_path, "linked", "1", **{"linked.pth": str(source)})
    script = shown("python -c", "torch", "tidy", "vision") + shown(f"{rig.machine}/bin/python -c", "peft")
    script += shown("torchrun", "peft", "editable") + shown("peftrun", "torch")
    elsewhere = {"PIP_USER": "1", "PIP_TARGET": str(rig.site), "PIP_PREFIX": str(rig.machine)}
    needs = f"peft\ntorchvision\nvision\ntidy==2\n./{own.name}"
    _, log, warnings = run(rig, needs, script, elsewhere, files={f"code/{own.name}": own})
    assert log == [
        "torch 1+cu128 machine",
        "tidy 2 own",
        "vision 1 own",
        "peft 1 own",
        "peft 1 own",
        "editable 1 machine",
        "torch 1+cu128 machine",
    ]
    assert [warning.partition(". ")[0] for warning in warnings] == [
        "With the machine's torch 1+cu128 kept, pip skipped the newest vision"
    ]


def test_requirements_that_rule_out_the_machines_torch_get_another_with_a_warning(rig):
    _, log, warnings = run(rig, "vision>=2", shown("python -c", "torch") + shown("torchrun", "torch"))
    assert log == ["torch 2 own"] * 2
    assert warnings == ["The requirements rule out the machine's torch 1+cu128, so the command gets torch 2."]


def test_a_requirement_that_cannot_be_had_keeps_the_command_from_starting(rig):
    manifest, log, _ = run(rig, "absent", "echo ran")
    assert "ran" not in log
    assert (manifest["outcome"], manifest["error"]["kind"]) == ("failed", "not-started")
    assert "could not be installed: Could not find a version that satisfies the" in manifest["error"]["message"]


@pytest.mark.long
def test_a_python_without_pip_gets_one(rig):
    (rig.site / "pip").unlink()
    assert run(rig, "peft", shown("python -c", "peft", "torch"))[1] == ["peft 1 own", "torch 1+cu128 machine"]


def test_they_are_installed_for_the_python_that_the_command_names_even_if_the_system_manages_it(rig):
    if (
        not DEBIANS.exists()
        or subprocess.run([DEBIANS, "-m", "pip", "-V"], capture_output=True, check=False).returncode
    ):
        pytest.skip("the system has no Python with pip")
    _, log, _ = run(rig, "tidy", shown(f"{DEBIANS} -c", "tidy"), typed_command=[str(DEBIANS)])
    assert log[-1] == "tidy 2 own"


def test_a_script_without_a_first_line_is_run_by_the_shell(rig, tmp_path):
    (script := tmp_path / "bare").write_text('echo "ran $1"')
    script.chmod(0o755)
    assert run(rig, "", "", command=[str(script), "it"])[1] == ["ran it"]
