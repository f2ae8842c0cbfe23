import json
import subprocess
import sys
import zipfile

import openpyxl

from intake.dataset import load_dataset
from intake.settings import DataSettings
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


def pairs_in(path, **settings):
    return [(row.text, row.label) for row in load_dataset(DataSettings(train=str(path), **settings)).train]


def run_script(script, *arguments):
    """What the script prints, as JSON."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stderr}"
    return json.loads(done.stdout)
