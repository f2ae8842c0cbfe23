"""The part of `run.json` that is about buying labels."""

from pydantic import BaseModel

from rungway.data.settings import DataSettings
from rungway.jobs.run import Run
from rungway.settings.experiment import Experiment
from rungway.settings.teacher import TeacherSettings

SHEET_FILE = "teacher.csv"
"""Each run has its own sheet of the answers, whatever other sheet it is asked for."""
FIXED = ("model", "url", "price", "key_block")
"""A run keeps these. Its other settings for the teacher are today's."""


class Teaching(BaseModel):
    experiment: Experiment
    teacher: TeacherSettings
    rows: int | None = None
    """None asks for every row."""
    out: str | None = None
    trains: bool = False
    """Whether a ladder follows."""


def teaching_if_any(run: Run) -> Teaching | None:
    return run.part("teaching", Teaching)


def teaching_of(run: Run) -> Teaching:
    teaching = teaching_if_any(run)
    assert teaching is not None
    return teaching


def with_the_runs_sheet(run: Run) -> DataSettings:
    data, sheet = teaching_of(run).experiment.data, run.path / SHEET_FILE
    return data.model_copy(update={"labels": [*data.sheets, str(sheet)]}) if sheet.exists() else data
