"""The flags that commands share. A parameter whose type is one of the dataclasses stands for all of its fields."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rungway.cli.signatures import Flags, TableFlag
from rungway.settings.about import ROW_FLAGS
from rungway.settings.project import find_project

if TYPE_CHECKING:
    from rungway.data.settings import DataSettings
    from rungway.jobs.run import Run
    from rungway.leasing.controller import Controller
    from rungway.settings.loading import Config

DATASET_FLAGS = (*ROW_FLAGS, "data", "group_column", "folds", "encoding", "long_texts")

Repeated = list[str] | None

Cap = Annotated[str | None, TableFlag("cap")]
Data = Annotated[str | None, TableFlag("data")]
Encoding = Annotated[str | None, TableFlag("encoding")]
GpuCount = Annotated[int | None, TableFlag("gpus")]
Model = Annotated[str | None, TableFlag("model")]
Name = Annotated[str | None, TableFlag("name")]
NoHeader = Annotated[bool | None, TableFlag("no_header")]
PairColumn = Annotated[str | None, TableFlag("pair_column")]
Provider = Annotated[str | None, TableFlag("provider")]
TextColumn = Annotated[Repeated, TableFlag("text_column")]

Project = Annotated[
    Path | None, Option(metavar="DIR", help="The project. Default: the nearest folder upwards with a rungway.yaml.")
]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="Settings to lay over the project's rungway.yaml.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on standard output.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Spend money without asking.")]
Detach = Annotated[bool, Option("--detach", help="Continue in the background, so that the terminal can close.")]
ModelDir = Annotated[Path, Argument(help="A run's shipped model, runs/RUN/ship, or a rung's own.")]
Out = Annotated[Path, Option(metavar="FILE", help="Where to write: .csv, .tsv, .json, .jsonl, .parquet or .xlsx.")]


@dataclass
class Common:
    project: Project = None
    config: ConfigFile = None
    as_json: Json = False

    def root(self, *, may_be_new: bool = False) -> Path:
        return find_project(self.project, may_be_new=may_be_new)

    def new_texts(
        self, data: str | None, text_column: Any, pair_column: str | None, no_header: bool | None, encoding: str | None
    ) -> "DataSettings":
        """The project's own columns describe its training file, and a saved model knows the ones that it needs."""
        given = {"train": data, "text_column": text_column, "pair_column": pair_column, "no_header": bool(no_header)}
        return self.load(encoding=encoding).data.model_copy(update=given)

    def load(self, **flags: Any) -> "Config":
        from rungway.settings.loading import flag_layer, load_config

        return load_config(self.root(), self.config, flag_layer(Path.cwd(), **flags))

    def new_run(self, *, may_be_new: bool = False, name: str | None = None, **flags: Any) -> "Run":
        from rungway.jobs.copies import check_destination
        from rungway.jobs.run import Run
        from rungway.settings.loading import flag_layer

        run = Run(self.root(may_be_new=may_be_new)).configure(self.config, flag_layer(Path.cwd(), **flags))
        run.name_as(name)
        if run.config.copy_to:
            check_destination(run.config.copy_to)
        return run

    def controller(self) -> "Controller":
        from rungway.server.embedded import controller_for

        return controller_for(self.root())


@dataclass
class Spending:
    provider: Provider = None
    gpu_count: GpuCount = None
    cap: Cap = None
    yes: Yes = False
    detach: Detach = False
    name: Name = None

    @property
    def flags(self) -> Flags:
        return {"provider": self.provider, "gpus": self.gpu_count, "cap": self.cap}


@dataclass
class OwnCommand:
    """How the user's own command is uploaded and run."""

    include: Annotated[Repeated, Option(metavar="PATH", help="Also upload this path or glob, if it is ignored.")] = None
    data: Annotated[
        Repeated, Option(metavar="NAME=SOURCE", help="Stage this folder or bucket once, and show it as ./NAME.")
    ] = None
    requirements: Annotated[Path | None, Option(metavar="FILE", help="pip requirements to install first.")] = None
    secrets: Annotated[Repeated, Option("--secret", metavar="NAME", help="Pass this environment variable.")] = None
    gpus: Annotated[Repeated, Option("--gpu", metavar="NAME", help="Rent this GPU; repeat it to give an order.")] = None
    image: Annotated[str | None, Option(metavar="NAME", help="The container image on a rented machine.")] = None
    no_progress_minutes: Annotated[
        float | None, Option(metavar="N", help="Stop it when it neither prints nor writes for this long.")
    ] = None
    allow_cpu: Annotated[bool, TableFlag("allow_cpu")] = False

    @property
    def is_given(self) -> bool:
        return any(asdict(self).values())

    @property
    def flags(self) -> Flags:
        """These belong to the run's settings. The other fields belong to the command."""
        return {"allow_cpu": self.allow_cpu or None}

    def asked(self, argv: list[str], **more: Any) -> dict[str, Any]:
        """Gives the fields of the command's record."""
        fields = asdict(self) | more
        if self.requirements:
            fields["requirements"] = str(self.requirements.resolve())
        given = {name: value for name, value in fields.items() if value is not None and name not in self.flags}
        return {"argv": argv, "include": []} | given
