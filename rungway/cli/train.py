"""`rungway run`, `smoke`, `exec` and `resume`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors


def run(
    data: options.Data = None,
    test: options.Test = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    folds: options.Folds = None,
    encoding: options.Encoding = None,
    rungs: options.Rungs = None,
    model: options.Model = None,
    seeds: options.Seeds = None,
    strategy: options.Strategy = None,
    provider: options.Provider = None,
    cap: options.Cap = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Train the ladder on labelled text and recommend a rung."""
    with explaining_errors(as_json):
        from rungway.cli.control import control
        from rungway.cli.starting import start_ladder
        from rungway_core.config.loading import flag_layer

        flags = flag_layer(
            Path.cwd(),
            data=data,
            test=test,
            text_column=text_column,
            label_column=label_column,
            group_column=group_column,
            folds=folds,
            encoding=encoding,
            rungs=rungs,
            model=model,
            seeds=seeds,
            strategy=strategy,
            provider=provider,
            cap_usd=cap,
        )
        control(start_ladder(project, config, flags, yes), detach=detach, as_json=as_json)


def smoke(
    data: options.Data = None,
    rung: Annotated[str, Option(metavar="NAME", help="lora or full-ft.")] = "lora",
    model: Annotated[str | None, Option(metavar="NAME", help="An encoder, or a causal language model.")] = None,
    steps: Annotated[int, Option(metavar="N")] = 50,
    batch: Annotated[int, Option(metavar="N", help="For a language model: rows in a step.")] = 4,
    sequence_length: Annotated[
        int, Option("--sequence-length", "--seq-len", metavar="N", help="For a language model: tokens in a row.")
    ] = 512,
    minutes: Annotated[float, Option(metavar="N", help="Stop after this long, with the steps so far.")] = 30,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    provider: options.Provider = None,
    cap: Annotated[str | None, Option(metavar="USD", help="The most that it may spend. Default: 5.")] = None,
    yes: options.Yes = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Time a few real steps of your recipe, or of a causal language model, before paying for more."""
    with explaining_errors(as_json):
        from rungway.cli.control import control
        from rungway.cli.starting import start_smoke
        from rungway_core.config.loading import flag_layer, smoke_cap

        columns = {"text_column": text_column, "label_column": label_column}
        flags = flag_layer(Path.cwd(), data=data, model=model, provider=provider, **columns, **smoke_cap(cap))
        asked = {"rung": rung, "steps": steps, "batch": batch, "sequence_length": sequence_length, "minutes": minutes}
        control(start_smoke(project, config, flags, asked, yes), detach=False, as_json=as_json)


def execute(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Runs as typed, without a shell.")],
    cap: options.Cap = None,
    include: options.Include = None,
    requirements: options.Requirements = None,
    secret: options.Secret = None,
    gpu: options.Gpu = None,
    image: options.Image = None,
    resumable: Annotated[
        bool, Option("--resumable", help="The command resumes from its checkpoints, so it may be started again.")
    ] = False,
    no_progress_minutes: options.NoProgress = None,
    provider: options.Provider = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Run your own command under the same cap and ledger.

    It runs in a copy of the project. Write results to $RUNGWAY_OUTPUT_DIR and checkpoints to $RUNGWAY_CHECKPOINT_DIR.
    """
    with explaining_errors(as_json):
        from rungway.cli.control import control
        from rungway.cli.starting import asked_command, start_command
        from rungway_core.config.loading import flag_layer

        asked = asked_command(command, include, requirements, secret, gpu, image, no_progress_minutes)
        asked["resumable"] = resumable
        flags = flag_layer(Path.cwd(), provider=provider, cap_usd=cap)
        control(start_command(project, config, flags, asked, yes), detach=detach, as_json=as_json)


def resume(
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="Default: the latest run.")] = None,
    cap: options.Cap = None,
    provider: options.Provider = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Reattach to a run, collect it, or finish it from its checkpoints."""
    with explaining_errors(as_json):
        from rungway.cli.control import control
        from rungway.cli.starting import reopen

        control(reopen(run_id, project, config, cap, provider, yes), detach=detach, as_json=as_json)
