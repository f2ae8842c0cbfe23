"""The options that commands share. A parameter whose type is one of these groups stands for all of its fields."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rungway.cli.terminal import explaining_errors
from rungway.trainer.rungs.table import RUNGS

if TYPE_CHECKING:
    from rungway.jobs.run import Run
    from rungway.leasing.controller import Controller
    from rungway.settings.loading import Config

Project = Annotated[
    Path | None, Option(metavar="DIR", help="The project. Default: the nearest folder upwards with a rungway.yaml.")
]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="Settings to lay over the project's rungway.yaml.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on standard output.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Spend money without asking.")]
Cap = Annotated[str | None, Option(metavar="USD", help="The most that the whole run may spend.")]
Name = Annotated[str | None, Option(metavar="N", help="A name for the run, which then stands for its id.")]
Provider = Annotated[str | None, Option(metavar="NAME", help="Use only this provider.")]
GpuCount = Annotated[int | None, Option("--gpus", metavar="N", help="The number of GPUs in each machine. Default: 1.")]
Data = Annotated[
    str | None,
    Argument(help="CSV, TSV, JSON, Parquet, .xlsx or fastText, packed or not; a folder; or hf://OWNER/NAME."),
]
Repeated = list[str] | None
TextColumn = Annotated[
    Repeated, Option(metavar="NAME", help="The column that holds the text; repeat it to join several.")
]
PairColumn = Annotated[str | None, Option(metavar="NAME", help="The column that holds the second text of a pair.")]
NoHeader = Annotated[
    bool | None, Option("--no-header/--header", help="The first row is data; the columns are called 1, 2, ...")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The data's encoding, if it is not UTF-8.")]
Model = Annotated[
    str | None,
    Option(
        metavar="NAME", help="An encoder on the Hugging Face Hub, a folder, A,B to compare them, or auto (default)."
    ),
]
ModelDir = Annotated[Path, Argument(help="A run's shipped model, runs/RUN/ship, or a rung's own.")]
UnknownLabel = Annotated[
    str | None, Option(metavar="LABEL", help="Rows with this label belong to no class, and should be turned away.")
]
MaxLatency = Annotated[float | None, Option(metavar="N", help="The most that the shipped model may take for one text.")]
Out = Annotated[Path, Option(metavar="FILE", help="Where to write: .csv, .tsv, .json, .jsonl, .parquet or .xlsx.")]


@dataclass
class Common:
    project: Project = None
    config: ConfigFile = None
    as_json: Json = False

    def root(self, *, may_be_new: bool = False) -> Path:
        from rungway.settings.project import find_project

        return find_project(self.project, may_be_new=may_be_new)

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
    detach: Annotated[bool, Option("--detach", help="Go on in the background, so that the terminal can close.")] = False
    name: Name = None

    @property
    def flags(self) -> dict[str, Any]:
        return {"provider": self.provider, "gpus": self.gpu_count, "cap": self.cap}


@dataclass
class Columns:
    text_column: TextColumn = None
    pair_column: PairColumn = None
    label_column: Annotated[
        Repeated,
        Option(metavar="NAME", help="The column that holds the label; with --multi-label, it may be repeated."),
    ] = None
    multi_label: Annotated[
        bool | None, Option("--multi-label/--single-label", help="A text may have any number of labels.")
    ] = None
    label_separator: Annotated[
        str | None, Option(metavar="MARK", help="What stands between the labels in a cell. Default: found out.")
    ] = None
    no_header: NoHeader = None
    skip_empty: Annotated[
        bool | None, Option("--skip-empty/--no-skip-empty", help="Leave out rows that lack their text or their label.")
    ] = None
    skip_label: Annotated[Repeated, Option(metavar="LABEL", help="Leave out this label; it may be repeated.")] = None
    unknown_label: UnknownLabel = None


@dataclass
class Rule:
    min_precision: Annotated[
        float | None, Option(metavar="P", help="Answer as many texts as possible at this precision, as in 0.98.")
    ] = None
    max_fpr: Annotated[
        float | None, Option(metavar="F", help="Give the --positive label to at most this share of the other texts.")
    ] = None
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="The one label that --max-fpr or --min-precision is about.")
    ] = None
    max_abstain: Annotated[
        float | None, Option(metavar="F", help="Abstain on at most this share of the texts, the least sure ones.")
    ] = None


@dataclass
class OwnSplits(Columns):
    test: Annotated[str | None, Option(metavar="FILE", help="Your own test set. Default: split one off.")] = None
    validation: Annotated[str | None, Option(metavar="FILE", help="Your own validation set.")] = None
    split_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that says train, validation or test for each row.")
    ] = None
    extends: Annotated[str | None, Option(metavar="RUN", help="Keep rows on the side that they had in this run.")] = (
        None
    )


@dataclass
class Rows(OwnSplits):
    data: Data = None
    group_column: Annotated[str | None, Option(metavar="NAME", help="Leave one group out at a time, by this.")] = None
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate over K stratified folds.")] = None
    encoding: Encoding = None


@dataclass
class Ladder(Rule, Rows):
    rungs: Annotated[str | None, Option(metavar="A,B", help=f"Any of {', '.join(RUNGS)}.")] = None
    model: Model = None
    seeds: Annotated[str | None, Option(metavar="1,2", help="Train once for each seed.")] = None
    strategy: Annotated[str | None, Option(metavar="NAME", help="Choose offers: ordered, cheapest or fastest.")] = None
    max_latency_ms: MaxLatency = None


@dataclass
class OwnCommand:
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
    allow_cpu: Annotated[bool, Option("--allow-cpu", help="Start it even if its torch cannot use a rented GPU.")] = (
        False
    )

    @property
    def flags(self) -> dict[str, Any]:
        return {"allow_cpu": self.allow_cpu or None}

    def asked(self, argv: list[str], **more: Any) -> dict[str, Any]:
        given = asdict(self) | {"requirements": self.requirements and str(self.requirements.resolve()), **more}
        own = {name: value for name, value in given.items() if value is not None and name not in self.flags}
        return {"argv": argv, "include": []} | own


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Spreads the function's groups into options for typer, and turns its failures into messages and exit codes."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    spread = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for parameter in (inspect.signature(each.annotation).parameters.values() if name in groups else [each])
    ]

    @wraps(function)
    def gathered(**values: Any) -> None:
        with explaining_errors(values.get("as_json", False)):
            made = {name: kind(*(values.pop(field.name) for field in fields(kind))) for name, kind in groups.items()}
            function(**values, **made)

    gathered.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return gathered
