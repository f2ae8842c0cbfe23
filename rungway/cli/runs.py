"""The commands that plan, start, resume or report on a run."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.options import Common, Ladder, OwnCommand, OwnSplits, Spending
from rungway.cli.terminal import answer, say, table_of, warn
from rungway.trainer.rungs.table import STEPPED
from rungway.wording import short

Fresh = Annotated[bool, Option("--fresh", help="Start a new run, and do not go on with an earlier one.")]


def plan(
    ladder: Ladder,
    common: Common,
    provider: options.Provider = None,
    gpu_count: options.GpuCount = None,
    cap: options.Cap = None,
) -> None:
    """Show what `run` would rent, how long it would take and what it would cost. It rents nothing."""
    from rungway.jobs.demand import quote_table
    from rungway.jobs.plan import Plan
    from rungway.ladder.work import LadderWork
    from rungway.leasing.limits import check_budget_was_not_loosened
    from rungway.ledger.money import usd

    work = LadderWork.draft(common.new_run(**asdict(ladder), provider=provider, gpus=gpu_count, cap=cap))
    whole = Plan(common.controller(), work.demands(), guess=True)
    check_budget_was_not_loosened(work.run.books, whole.balance, work.run.config.budget)
    if common.as_json:
        return answer(True, whole.as_json())
    for rung, quotes in whole.quotes.items():
        taken = whole.taken.get(rung)
        say(f"\n{rung}" + (f", estimated from {taken.estimate.source}" if taken and taken.estimate else ""), "bold")
        say(table_of(quote_table(quotes, whole.room_usd(rung)), right=(3, 6)))
        for line in whole.alternatives(rung):
            say(line)
    if whole.paid:
        left, tightest = max(float(whole.room_usd() - whole.high_usd), 0), min(whole.limits(), key=lambda cap: cap.room)
        say(f"\nExpected    {usd(whole.expected_usd)}")
        say(f"High        {usd(whole.high_usd)}, the top of the ranges, which includes a 20% buffer")
        say(f"Worst case  {usd(whole.worst_case_usd)}, where the caps would stop it")
        say(f"Left        {usd(left)} after the high figure, of {usd(whole.room_usd())} free under {tightest.name}")
    else:
        say("\nThis run is free.")
    for message in whole.advice():
        warn(message)
    return None


def run(ladder: Ladder, spending: Spending, common: Common) -> None:
    """Train the ladder on labelled text and hand over the best model."""
    from rungway.cli.control import start
    from rungway.ladder.work import LadderWork

    new = common.new_run(may_be_new=True, name=spending.name, **asdict(ladder), **spending.flags)
    start(LadderWork.draft(new), spending, common)


def smoke(
    *,
    data: options.Data = None,
    rung: Annotated[str, Option(metavar="NAME", help=f"{' or '.join(STEPPED)}.")] = STEPPED[0],
    model: Annotated[str | None, Option(metavar="NAME", help="An encoder, or a causal language model.")] = None,
    steps: Annotated[int, Option(metavar="N")] = 50,
    batch: Annotated[int, Option(metavar="N", help="For a language model: rows in a step.")] = 4,
    sequence_length: Annotated[
        int, Option("--sequence-length", "--seq-len", metavar="N", help="For a language model: tokens in a row.")
    ] = 512,
    minutes: Annotated[float, Option(metavar="N", help="Stop after this long, with the steps so far.")] = 30,
    columns: OwnSplits,
    provider: options.Provider = None,
    gpu_count: options.GpuCount = None,
    cap: Annotated[str | None, Option(metavar="USD", help="The most that it may spend. Default: 5.")] = None,
    yes: options.Yes = False,
    name: options.Name = None,
    common: Common,
) -> None:
    """Time a few real steps of your recipe, or of a causal language model, before paying for more."""
    from rungway.cli.control import start
    from rungway.ladder.smoke import SmokeWork

    flags = asdict(columns) | SmokeWork.cap_flags(cap) | {"name": name}
    new = common.new_run(may_be_new=True, data=data, model=model, provider=provider, gpus=gpu_count, **flags)
    work = SmokeWork.draft(new, rung=rung, steps=steps, batch=batch, sequence_length=sequence_length, minutes=minutes)
    start(work, Spending(yes=yes), common)


def exec_(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Runs as typed, without a shell.")],
    own: OwnCommand,
    *,
    resumable: Annotated[
        bool, Option("--resumable", help="The command resumes from its checkpoints, so it may be started again.")
    ] = False,
    spending: Spending,
    common: Common,
) -> None:
    """Run your own command under the same cap and ledger.

    It runs in a copy of the project. Write results to $RUNGWAY_OUTPUT_DIR and checkpoints to $RUNGWAY_CHECKPOINT_DIR.
    """
    from rungway.cli.control import start
    from rungway.jobs.command import CommandWork

    new = common.new_run(name=spending.name, **spending.flags, **own.flags)
    start(CommandWork.draft(new, own.asked(command, resumable=resumable)), spending, common)


def sweep(
    *,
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
    rung: Annotated[str | None, Option(metavar="NAME", help=f"The rung to vary. Default: {STEPPED[0]}.")] = None,
    model: options.Model = None,
    columns: OwnSplits,
    metric: Annotated[
        str | None, Option(metavar="KEY", help="Rank by this: a key of a command's metrics.json.")
    ] = None,
    minimise: Annotated[bool, Option("--minimise", "--minimize", help="A command's lowest --metric is best.")] = False,
    own: OwnCommand,
    fresh: Fresh = False,
    spending: Spending,
    common: Common,
) -> None:
    """Try a grid or a random sample of recipe settings, or of a command's arguments, under one cap."""
    from rungway.cli.control import start
    from rungway.errors import ConfigError
    from rungway.jobs.series.series import SeriesWork
    from rungway.jobs.series.units import names_in, parse_values

    words, space = words or [], {"samples": samples, "seed": seed, "rung": rung, "max_parallel": max_parallel}
    flags: dict[str, Any] = spending.flags | {"sweep": {"values": parse_values(values or []), **space}}
    if len(words) > 1 or names_in(words):
        new = common.new_run(**flags, **own.flags)
        work = SeriesWork.draft_command_sweep(new, own.asked(words), fresh=fresh, metric=metric, minimise=minimise)
    elif minimise or any(astuple(own)):
        raise ConfigError("Some of these options are for a sweep of your own command, which goes after `--`.")
    else:
        flags |= {"data": next(iter(words), None), "model": model, "metric": metric, **asdict(columns)}
        work = SeriesWork.draft_recipe_sweep(common.new_run(may_be_new=True, **flags), fresh=fresh)
    start(work, spending, common)


def map_(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="With {item}, or {COLUMN} for a table.")],
    *,
    items: Annotated[str, Option(metavar="N|A:B|FILE", help="A range, the lines of a .txt, or the rows of a table.")],
    machines: Annotated[int, Option(metavar="N", help="Machines at once.")] = 1,
    at_a_time: Annotated[int, Option(metavar="K", help="Items at once on each machine.")] = 1,
    own: OwnCommand,
    encoding: options.Encoding = None,
    fresh: Fresh = False,
    spending: Spending,
    common: Common,
) -> None:
    """Run your own command once for each item, on several machines, under one cap.

    Each item gets a $RUNGWAY_OUTPUT_DIR of its own. The same command again skips the items that are done.
    """
    from rungway.cli.control import start
    from rungway.jobs.series.series import SeriesWork

    new = common.new_run(encoding=encoding, **spending.flags, **own.flags)
    work = SeriesWork.draft_map(new, own.asked(command), items, fresh=fresh, machines=machines, at_a_time=at_a_time)
    start(work, spending, common)


def resume(
    *,
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="Default: the latest run.")] = None,
    rungs: Annotated[str | None, Option(metavar="A,B", help="Add these rungs to a ladder, and ship it again.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The encoder for those rungs, if the run has none yet.")
    ] = None,
    max_latency_ms: options.MaxLatency = None,
    spending: Spending,
    common: Common,
) -> None:
    """Reattach to a run, collect it, finish it from its checkpoints, or give it one more rung."""
    from rungway.cli.control import start
    from rungway.cli.rescue import rescue_without_folder
    from rungway.jobs.run import Run, id_of
    from rungway.ladder.kinds import work_of
    from rungway.settings.loading import flag_layer

    if run_id and not (named := Run(common.root(), id_of(common.root(), run_id))).exists:
        rescue_without_folder(named.run_id, spending, common)
    work = work_of(Run.open(common.root(), run_id))
    flags = {"provider": spending.provider, "gpus": spending.gpu_count, **work.cap_flags(spending.cap)}
    given = flag_layer(Path.cwd(), rungs=rungs, model=model, max_latency_ms=max_latency_ms, **flags)
    work.run.configure(common.config, given)
    work.admit(given)
    start(work, spending, common)


def report(
    *,
    run: Annotated[str | None, Argument(help="A run's id, name or folder. Default: the whole project.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: report.html in runs/, or in the run's.")] = None,
    common: Common,
) -> None:
    """Write one HTML page about the whole project, or about one run."""
    from rungway.errors import ConfigError
    from rungway.jobs.run import Run, run_ids
    from rungway.reports.pages import checked_page_name, write_project_page, write_run_page
    from rungway.settings.project import is_project

    root, budget, out = common.root(), common.load().budget, out and checked_page_name(out)
    if run is not None:
        opened = Run.open(root, run)
        run, page = opened.run_id, write_run_page(opened, budget, out)
    elif is_project(root) or run_ids(root):
        page = write_project_page(root, budget, out)
    else:
        raise ConfigError(f"{root} has no rungway.yaml and no runs. Name the project with --project.")
    answer(common.as_json, {"run_id": run, "report": page}, f"Report  {short(page)}")
