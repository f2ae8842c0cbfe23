import io
import json
import subprocess
import sys
import zipfile

import openpyxl

from rungway.data.dataset import load_dataset
from rungway.data.settings import DataSettings
from tests.support import REPOSITORY

SHEET = "xl/worksheets/sheet1.xml"


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book, path, edits=()):
    """`edits` replace parts of the first sheet's XML, to make what only other programs write."""
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    members[SHEET] = members[SHEET].replace("<v></v>", "<v />").replace("<v/>", "<v />")
    for old, new in edits:
        assert old in members[SHEET]
        members[SHEET] = members[SHEET].replace(old, new, 1)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


def load(folder, name, content, **settings):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(DataSettings(train=str(path), **settings))


def pairs(dataset, side="train"):
    return [(row.input, row.label) for row in getattr(dataset, side)]


def pairs_in(path, **settings):
    return pairs(load_dataset(DataSettings(train=str(path), **settings)))


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def run_script(script, *arguments):
    """What the script prints, as JSON."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stderr}"
    return json.loads(done.stdout)
