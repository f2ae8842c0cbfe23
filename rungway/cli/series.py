"""`rungway sweep` and `rungway map`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors

Fresh = Annotated[bool, Option("--fresh", help="Start a new run, and do not go on with an earlier one.")]


def sweep(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[DATA | -- COMMAND...]", help="Labelled text, or a command with a {NAME} for each --set."),
    ] = None,
    values: Annotated[
        list[str] | None, Option("--set", metavar="NAME=A,B", help="Values to try, or LOW..HIGH, or log:LOW..HIGH.")
    ] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Draw N trials, in place of the whole grid.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For the draw.")] = None,
    max_parallel: Annotated[int | None, Option(metavar="N", help="Machines at once.")] = None,
    rung: Annotated[str | None, Option(metavar="NAME", help="The rung whose recipe is varied. Default: lora.")] = None,
    model: options.Model = None,
    test: options.Test = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    metric: Annotated[
        str | None, Option(metavar="KEY", help="Rank by this: for a command, a key of its metrics.json.")
    ] = None,
    minimise: Annotated[bool, Option("--minimise", "--minimize", help="A command's lowest --metric is best.")] = False,
    include: options.Include = None,
    requirements: options.Requirements = None,
    secret: options.Secret = None,
    gpu: options.Gpu = None,
    image: options.Image = None,
    no_progress_minutes: options.NoProgress = None,
    fresh: Fresh = False,
    provider: options.Provider = None,
    cap: options.Cap = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Try a grid or a random sample of recipe settings, or of a command's arguments, under one cap."""
    with explaining_errors(as_json):
        from rungway.cli.control import control
        from rungway.cli.starting import asked_command
        from rungway.cli.starting_series import start_command_sweep, start_recipe_sweep
        from rungway_core.config.loading import flag_layer
        from rungway_core.errors import ConfigError
        from rungway_core.work.series.units import names_in, parse_values

        words = words or []
        space = {"values": parse_values(values) if values else None, "samples": samples, "seed": seed}
        common = {"provider": provider, "cap_usd": cap, "sweep": {**space, "rung": rung, "max_parallel": max_parallel}}
        if len(words) > 1 or names_in(words):
            asked = asked_command(words, include, requirements, secret, gpu, image, no_progress_minutes)
            ranking = {"metric": metric, "minimise": minimise}
            folder = start_command_sweep(project, config, flag_layer(Path.cwd(), **common), asked, ranking, fresh, yes)
        elif any((minimise, include, requirements, secret, gpu, image, no_progress_minutes)):
            raise ConfigError("Some of these options are for a sweep of your own command, which goes after `--`.")
        else:
            columns = {"text_column": text_column, "label_column": label_column}
            experiment = {"data": next(iter(words), None), "test": test, "model": model, "metric": metric, **columns}
            folder = start_recipe_sweep(project, config, flag_layer(Path.cwd(), **common, **experiment), fresh, yes)
        control(folder, detach=detach, as_json=as_json)


def map_items(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="With {item}, or {COLUMN} for a table.")],
    items: Annotated[str, Option(metavar="N|A:B|FILE", help="A range, the lines of a .txt, or the rows of a table.")],
    machines: Annotated[int, Option(metavar="N", help="Machines at once.")] = 1,
    at_a_time: Annotated[int, Option(metavar="K", help="Items at once on each machine.")] = 1,
    include: options.Include = None,
    requirements: options.Requirements = None,
    secret: options.Secret = None,
    gpu: options.Gpu = None,
    image: options.Image = None,
    no_progress_minutes: options.NoProgress = None,
    encoding: options.Encoding = None,
    fresh: Fresh = False,
    provider: options.Provider = None,
    cap: options.Cap = None,
    yes: options.Yes = False,
    detach: options.Detach = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Run your own command once for each item, on several machines, under one cap.

    Each item gets a $RUNGWAY_OUTPUT_DIR of its own. The same command again skips the items that are done.
    """
    with explaining_errors(as_json):
        from rungway.cli.control import control
        from rungway.cli.starting import asked_command
        from rungway.cli.starting_series import start_map
        from rungway_core.config.loading import flag_layer

        asked = asked_command(command, include, requirements, secret, gpu, image, no_progress_minutes)
        flags = flag_layer(Path.cwd(), provider=provider, cap_usd=cap, encoding=encoding)
        shape = {"machines": machines, "at_a_time": at_a_time}
        control(start_map(project, config, flags, asked, items, shape, fresh, yes), detach=detach, as_json=as_json)
