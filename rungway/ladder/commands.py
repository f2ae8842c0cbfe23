"""The commands in a verdict, each of which runs as it stands. A fit in memory gets Python in their place."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rungway.data.settings import DataSettings
from rungway.data.sheets.layout import USUAL_ROWS
from rungway.data.sheets.reading import next_sheet
from rungway.errors import ConfigError
from rungway.files import FRAME_FILE
from rungway.jobs.run import Run
from rungway.ladder.record import training_of
from rungway.settings.about import ROW_FLAGS, FlagGroup
from rungway.settings.experiment import Experiment
from rungway.settings.loading import load_config
from rungway.settings.options import Option, Shape
from rungway.settings.schema import OPTIONS
from rungway.teacher.record import teaching_if_any
from rungway.trainer.rungs.table import RUNGS

OTHER_FLAGS_OF_RUN = ("group_column", "folds", "encoding", "model", "long_texts", "provider", "gpus", "cap")
"""`rungway run` takes these beside the flags of every group."""
OTHER_FLAGS_OF_LABEL = ("group_column", "encoding", "model", "metric")
"""`rungway label` takes these beside the flags about the rows."""
SHEETS_FOLDER = "labels"


class Commands(Protocol):
    def folder_of(self, model: str) -> str | None: ...

    def retrain(self, rungs: list[str]) -> str: ...

    def pick_rows(self) -> str | None: ...

    def add_rung(self, rung: str) -> str: ...

    def list_suspects(self) -> str | None: ...

    def more_labels(self) -> str | None: ...

    def check_teacher(self) -> str | None: ...


def rule_as_flags(asked: dict[str, Any]) -> str:
    return shlex.join(word for name, value in asked.items() for word in (OPTIONS[name].flag, str(value)))


def _is_a_flag_of_label(option: Option) -> bool:
    return option.about.flag_group in ROW_FLAGS or option.name in OTHER_FLAGS_OF_LABEL


def _is_a_flag_for_a_teacher(option: Option) -> bool:
    return _is_a_flag_of_label(option) or option.name == "cap"


def _is_a_flag_of_audit(option: Option) -> bool:
    return option.about.flag_group in ROW_FLAGS or option.name in ("encoding", "model")


@dataclass(frozen=True)
class RunCommands:
    run: Run

    def folder_of(self, model: str) -> str:
        return self._path(self.run.path.parent / self._name / model)

    def retrain(self, rungs: list[str]) -> str:
        settings = {"rungs": rungs} | self._settings()
        return self._in_python(settings) if self._is_of_a_frame else self._command("run", settings)

    def pick_rows(self) -> str | None:
        training = training_of(self.run)
        if training.scores_are_agreement and not training.experiment.data.sheets:
            return None  # the data is itself a teacher's sheet, and its rows have their labels
        for_a_person = []
        with suppress(ConfigError):  # a file that was broken during the run must not cost it its verdict
            for_a_person = ["--teacher", ""] if load_config(self.run.project).teacher.model else []
        return self._for_the_next_sheet("label", _is_a_flag_of_label, *for_a_person, "--rows", str(USUAL_ROWS))

    def more_labels(self) -> str | None:
        """They come from the run's teacher, if it had one."""
        teaching = teaching_if_any(self.run)
        if teaching is None:
            return self.pick_rows()
        teacher = teaching.teacher
        given = {"--teacher": teacher.model, "--teacher-url": teacher.url, "--teacher-price": teacher.price}
        flags = [word for flag, value in given.items() if value for word in (flag, value)]
        return self._for_the_next_sheet("label", _is_a_flag_for_a_teacher, *flags, suffix=".csv")

    def check_teacher(self) -> str | None:
        """The run's own list of suspects has only the rows that were held out."""
        return self._for_the_next_sheet("audit", _is_a_flag_of_audit)

    def add_rung(self, rung: str) -> str:
        return self._line("resume", self._name, "--rungs", rung)

    def list_suspects(self) -> str:
        return self._line("audit", "--run", self._name, "--out", "suspects.csv")

    def set_rule(self) -> str:
        """The rule's flags have to be added to this one."""
        return self._line("threshold", self._name)

    def _for_the_next_sheet(
        self, command: str, takes: Callable[[Option], bool], *words: str, suffix: str = ".xlsx"
    ) -> str | None:
        """Gives None for a DataFrame, whose file is gone."""
        if self._is_of_a_frame:
            return None
        experiment = training_of(self.run).experiment
        settings = {name: value for name, value in self._settings().items() if takes(OPTIONS[name])}
        if not any(RUNGS[rung].has_encoder for rung in experiment.rungs):
            settings["rungs"] = experiment.rungs
        runs = self.run.path.parent
        own_sheets = [sheet for sheet in experiment.data.sheets if not Path(sheet).is_relative_to(runs)]
        sheet = next_sheet(own_sheets, self.run.project / SHEETS_FOLDER)
        return self._command(command, settings, *words, "--out", self._path(sheet.with_suffix(suffix)))

    @property
    def _name(self) -> str:
        return self.run.record.name or self.run.run_id

    @property
    def _is_in_the_project(self) -> bool:
        return Path.cwd().resolve() == self.run.project.resolve()

    def _path(self, path: str | Path) -> str:
        if self._is_in_the_project and Path(path).is_relative_to(self.run.project):
            relative = str(Path(path).relative_to(self.run.project))
            return f"./{relative}" if relative.startswith("-") else relative
        return str(path)

    def _line(self, *words: str) -> str:
        project = [] if self._is_in_the_project else ["--project", str(self.run.project)]
        return shlex.join(["rungway", *words, *project])

    @property
    def _is_of_a_frame(self) -> bool:
        return Path(str(training_of(self.run).experiment.data.train)).name == FRAME_FILE.format(side="data")

    def _command(self, name: str, settings: dict[str, Any], *words: str) -> str:
        training = training_of(self.run)
        flags = [word for name, value in settings.items() for word in self._flag(OPTIONS[name], value)]
        config = ["--config", self._path(training.config_file)] if training.config_file else []
        return self._line(name, self._path(str(training.experiment.data.train)), *flags, *config, *words)

    def _in_python(self, settings: dict[str, Any]) -> str:
        """The files that `rungway.run` wrote for its DataFrames are gone once it returns."""
        training = training_of(self.run)
        arguments = ["data"]
        for name, value in (settings | {"config": training.config_file, "project": str(self.run.project)}).items():
            if Path(str(value)).name == FRAME_FILE.format(side=name):
                arguments.append(f"{name}={name}")
            elif value is not None:
                arguments.append(f"{'cap_usd' if name == 'cap' else name}={value!r}")
        return f"rungway.run({', '.join(arguments)})"

    def _settings(self) -> dict[str, Any]:
        """Gives those of the run's settings that are not at their defaults, and that `rungway run` has a flag for."""
        experiment, overrides = training_of(self.run).experiment, self.run.record.overrides
        defaults = dict(Experiment()) | dict(DataSettings())
        values = overrides | overrides.get("budget", {}) | dict(experiment) | dict(experiment.data)
        settings = {}
        for option in OPTIONS.values():
            value = values.get(option.field)
            is_a_flag = isinstance(option.about.flag_group, FlagGroup) or option.name in OTHER_FLAGS_OF_RUN
            if is_a_flag and option.name != "extends" and value not in (None, defaults.get(option.field)):
                settings[option.name] = value
        return settings

    def _flag(self, option: Option, value: Any) -> Iterator[str]:
        if option.shape is Shape.SWITCH:
            yield option.flag if value else str(option.about.opposite)
            return
        values = [str(item) for item in (value if isinstance(value, list) else [value])]
        if option.shape is not Shape.TEXT_OR_TEXTS:
            values = [",".join(values)]
        for text in values:
            yield from (option.flag, self._path(text) if option.about.is_path else text)


@dataclass(frozen=True)
class InMemoryCommands:
    rungs: list[str]

    def folder_of(self, model: str) -> None:
        return None

    def retrain(self, rungs: list[str]) -> str:
        return f"ladder.set_params(rungs={rungs}).fit(X, y)"

    def pick_rows(self) -> None:
        return None

    def add_rung(self, rung: str) -> str:
        return self.retrain([*self.rungs, rung])

    def list_suspects(self) -> None:
        return None

    def more_labels(self) -> None:
        return None

    def check_teacher(self) -> None:
        return None
