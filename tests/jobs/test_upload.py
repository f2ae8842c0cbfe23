import pytest

from rungway.errors import ConfigError
from rungway.jobs.upload import choose_files

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nbm90IGEgcmVhbCBrZXk=\n"


@pytest.fixture
def root(project, tmp_path):
    for name, text in {
        ".gitignore": "*.log\nbig/\n",
        "train.py": "",
        "debug.log": "",
        "src/.gitignore": "!keep.log\n",
        "src/keep.log": "",
        "big/one.bin": "",
        "big/two.txt": "",
        "big/.env": "",
        ".env.local": "",
        "deploy": KEY,
        "env/pyvenv.cfg": "",
        "runs/old/model": "",
        ".git/config": "",
    }.items():
        project.write(name, text)
    (tmp_path / "outside").write_text("")
    (project.root / "link").symlink_to(tmp_path / "outside")
    (project.root / "settings").symlink_to(project.root / ".env.local")
    (project.root / "src" / "loop").symlink_to(project.root)
    return project.root


def test_ignored_files_and_secrets_stay_behind_with_a_reason(root):
    upload = choose_files(root, [])
    assert sorted(upload.files) == [".gitignore", "data.csv", "src/.gitignore", "src/keep.log", "train.py"]
    assert upload.left_out == {
        ".env.local": "may hold a secret",
        "settings": "may hold a secret",
        "deploy": "may hold a secret",
        "big/": "is in .gitignore",
        "debug.log": "is in .gitignore",
        "env/": "is a virtual environment",
        "link": "links to outside the project",
        "runs/": "belongs to Rungway",
        "src/loop/": "links to a folder above itself",
    }


@pytest.mark.parametrize(
    ("include", "added"),
    [
        (["big"], {"big/one.bin", "big/two.txt"}),
        (["big/*.bin", "link"], {"big/one.bin", "link"}),
        (["big/.env"], set()),
    ],
)
def test_include_overrides_everything_but_secrets(root, include, added):
    assert set(choose_files(root, include).files) - set(choose_files(root, []).files) == added


@pytest.mark.parametrize("pattern", ["typo", "../outside"])
def test_an_include_that_cannot_be_honoured_is_refused(root, pattern):
    with pytest.raises(ConfigError, match="--include"):
        choose_files(root, [pattern])
