"""`rungway run`, `exec` and `resume`: the commands that can spend money."""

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
    rungs: Annotated[
        str | None, Option(metavar="A,B", help="Any of classical-floor, frozen-probe, lora and full-ft.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="An encoder on the Hugging Face Hub, or a folder.")
    ] = None,
    seeds: Annotated[str | None, Option(metavar="1,2", help="Train once for each seed.")] = None,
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
        from flows.config import flag_layer
        from rungway.cli.control import control
        from rungway.cli.planning import start_ladder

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
            provider=provider,
            cap_usd=cap,
        )
        control(start_ladder(project, config, flags, yes), detach=detach, as_json=as_json)


def execute(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Runs as typed, without a shell.")],
    cap: options.Cap = None,
    include: Annotated[
        list[str] | None, Option(metavar="PATH", help="Also upload this path or glob, though it is ignored.")
    ] = None,
    requirements: Annotated[Path | None, Option(metavar="FILE", help="pip requirements to install first.")] = None,
    secret: Annotated[list[str] | None, Option(metavar="NAME", help="Pass this environment variable.")] = None,
    gpu: Annotated[list[str] | None, Option(metavar="NAME", help="Rent this GPU; repeat it to give an order.")] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="The container image on a rented machine.")] = None,
    resumable: Annotated[
        bool, Option("--resumable", help="The command resumes from its checkpoints, so it may be started again.")
    ] = False,
    no_progress_minutes: Annotated[
        float | None, Option(metavar="N", help="Stop it when it neither prints nor writes for this long.")
    ] = None,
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
        from flows.config import flag_layer
        from rungway.cli.control import control
        from rungway.cli.planning import start_command

        asked = {
            "argv": command,
            "include": include or [],
            "requirements": requirements and str(requirements.resolve()),
            "secrets": secret or [],
            "gpus": gpu or [],
            "image": image,
            "resumable": resumable,
            "no_progress_minutes": no_progress_minutes,
        }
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
        from rungway.cli.planning import reopen

        control(reopen(run_id, project, config, cap, provider, yes), detach=detach, as_json=as_json)
