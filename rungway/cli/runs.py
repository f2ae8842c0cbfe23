"""The commands that plan, start, resume or report on a run."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rungway.cli import options
from rungway.cli.completion import run_names, rung_names
from rungway.cli.new_project import EXAMPLE_DATA, example_file
from rungway.cli.options import DATASET_FLAGS, Common, OwnCommand, Spending
from rungway.cli.signatures import Flags, TableFlag, TableFlags
from rungway.cli.terminal import answer, note, say, table_of, warn
from rungway.errors import ConfigError
from rungway.files import write_text
from rungway.ledger.money import usd
from rungway.server.launching import server_getting_ready
from rungway.settings.about import ROW_FLAGS, TEACHER_FLAGS, FlagGroup
from rungway.settings.project import CONFIG_FILE, is_project
from rungway.trainer.rungs.table import STEPPED
from rungway.wording import short

if TYPE_CHECKING:
    from rungway.jobs.demand import CallsPlan
    from rungway.jobs.plan import Plan

DEMO_FOLDER = "rungway-demo"

LadderFlags = Annotated[
    Flags, TableFlags(*DATASET_FLAGS, FlagGroup.RULE, "rungs", "model", FlagGroup.LADDER, *TEACHER_FLAGS)
]
RowFlags = Annotated[Flags, TableFlags(*ROW_FLAGS)]
Fresh = Annotated[bool, Option("--fresh", help="Start a new run, and do not continue an earlier one.")]


def plan(
    ladder: LadderFlags,
    common: Common,
    provider: options.Provider = None,
    gpu_count: options.GpuCount = None,
    cap: options.Cap = None,
) -> None:
    """Show what `run` would rent and cost, and rent nothing.

    It lists each rung's offers in the order in which a run would try them, with a range for the time and the cost.
    Without credentials, it uses a dated table of prices.

    Examples:
        rungway plan tickets.csv --provider runpod --cap 5
    """
    from rungway.jobs.plan import Plan
    from rungway.ladder.record import training_of
    from rungway.ladder.taught import draft_ladder
    from rungway.leasing.limits import check_budget_was_not_loosened

    work = draft_ladder(common.new_run(**ladder, provider=provider, gpus=gpu_count, cap=cap))
    planned = Plan(common.controller(), work.demands(), guess=True)
    check_budget_was_not_loosened(work.run.books, planned.balance, work.run.config.budget)
    if calls := work.calls_plan(common.controller()):
        _show_the_plan_of_a_taught_ladder(planned, calls, common.as_json)
        return
    if common.as_json:
        training = training_of(work.run)
        windows = training.size.windows if training.size else 0
        answer(True, planned.as_json() | {"unlabelled_rows": training.unlabelled_rows, "windows": windows})
        return
    _show_offers(planned)
    _show_costs(planned)
    for message in planned.advice():
        warn(message)


def _show_the_plan_of_a_taught_ladder(planned: "Plan", calls: "CallsPlan", as_json: bool) -> None:
    notes = [*calls.notes, *planned.notes]
    if planned.paid:
        notes.append(
            "The rungs' time and cost are estimated once the labels exist, so the expected cost leaves them out."
        )
    document = {
        "teacher": asdict(calls),
        "rungs": [],
        "expected_usd": calls.expected_usd,
        "high_usd": None,
        "worst_case_usd": planned.worst_case_with(calls),
        "room_usd": planned.room_usd(),
        "left_usd": None,
        "notes": notes,
        "unlabelled_rows": calls.wanted_rows,
    }
    lines = [f"{calls.target}: {calls}", *(f"{rung}: {planned.summary(rung)}" for rung in planned.quotes)]
    lines.append(f"\nExpected    {usd(calls.expected_usd)}")
    lines.append(f"Worst case  {usd(planned.worst_case_with(calls))}, where the caps would stop it")
    answer(as_json, document, *lines)
    for message in notes:
        warn(message)


def _show_offers(planned: "Plan") -> None:
    from rungway.jobs.demand import quote_table

    for rung, quotes in planned.quotes.items():
        heading = rung
        taken = planned.taken.get(rung)
        if taken and taken.estimate:
            heading += f", estimated from {taken.estimate.source}"
        say(f"\n{heading}", "bold")
        say(table_of(quote_table(quotes, planned.room_usd(rung)), right=(3, 6)))
        for line in planned.alternatives(rung):
            say(line)


def _show_costs(planned: "Plan") -> None:
    if not planned.paid:
        say("\nThis run is free.")
        return
    room = planned.room_usd()
    left = max(float(room - planned.high_usd), 0)
    tightest = min(planned.limits(), key=lambda limit: limit.room)
    say(f"\nExpected    {usd(planned.expected_usd)}")
    say(f"High        {usd(planned.high_usd)}, the top of the ranges, which includes a 20% buffer")
    say(f"Worst case  {usd(planned.worst_case_usd)}, where the caps would stop it")
    say(f"Left        {usd(left)} after the high figure, of {usd(room)} free under {tightest.name}")


@server_getting_ready()
def run(ladder: LadderFlags, spending: Spending, common: Common) -> None:
    """Train the ladder and hand over the best model.

    The model is written to runs/RUN/ship. A paid run shows its plan and asks first. With --teacher, it buys the labels
    before it trains.

    Examples:
        rungway run tickets.csv --name first
        rungway run tickets.csv --provider runpod --cap 5 --rungs classical-floor,frozen-probe,lora,full-ft
    """
    from rungway.cli.control import start
    from rungway.ladder.taught import draft_ladder

    new_run = common.new_run(may_be_new=True, name=spending.name, **ladder, **spending.flags)
    start(draft_ladder(new_run), spending, common)


def demo(
    project: Annotated[Path | None, Option(metavar="DIR", help=f"Where to put it. Default: ./{DEMO_FOLDER}.")] = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
    name: options.Name = None,
) -> None:
    """Train all four rungs on the bundled example, for free.

    Examples:
        rungway demo
    """
    root = (project or Path(DEMO_FOLDER)).resolve()
    if is_project(root) and not (root / EXAMPLE_DATA).exists():
        raise ConfigError(f"{root} is a project of yours. Give the example a folder of its own with --project.")
    for file in (EXAMPLE_DATA, CONFIG_FILE):
        # An example that is already there is kept, with any edits.
        if not (root / file).exists():
            write_text(root / file, example_file(file))
    note(f"The example is in {short(root)}. Its texts are model-written and model-labelled.")
    run({}, Spending(name=name), Common(root, config, as_json))


@server_getting_ready()
def smoke(
    *,
    data: options.Data = None,
    rung: Annotated[
        str, Option(metavar="NAME", help=f"{' or '.join(STEPPED)}.", autocompletion=lambda: list(STEPPED))
    ] = STEPPED[0],
    model: Annotated[str | None, Option(metavar="NAME", help="An encoder, or a causal language model.")] = None,
    steps: Annotated[int, Option(metavar="N", help="How many steps to time.")] = 50,
    batch: Annotated[int, Option(metavar="N", help="For a language model: rows in a step.")] = 4,
    sequence_length: Annotated[
        int, Option("--sequence-length", "--seq-len", metavar="N", help="For a language model: tokens in a row.")
    ] = 512,
    minutes: Annotated[float, Option(metavar="N", help="Stop after this long, with the steps so far.")] = 30,
    rows: RowFlags,
    provider: options.Provider = None,
    gpu_count: options.GpuCount = None,
    cap: Annotated[str | None, Option(metavar="USD", help="The most that it may spend. Default: 5.")] = None,
    yes: options.Yes = False,
    name: options.Name = None,
    common: Common,
) -> None:
    """Time a few real training steps before you pay for more.

    It reports the load time, the time of a step, the peak memory and the cost, and later plans use those figures. With
    a causal language model, it trains all weights on random tokens, and needs no data.

    Examples:
        rungway smoke tickets.csv --provider modal --rung full-ft
        rungway smoke --model HuggingFaceTB/SmolLM2-135M-Instruct --batch 4
    """
    from rungway.cli.control import start
    from rungway.ladder.smoke import SmokeWork

    flags = rows | SmokeWork.cap_flags(cap) | {"data": data, "model": model, "provider": provider, "gpus": gpu_count}
    new_run = common.new_run(may_be_new=True, name=name, **flags)
    work = SmokeWork.draft(
        new_run, rung=rung, steps=steps, batch=batch, sequence_length=sequence_length, minutes=minutes
    )
    start(work, Spending(yes=yes), common)


@server_getting_ready()
def exec_(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Runs as typed, without a shell.")],
    job: OwnCommand,
    *,
    resumable: Annotated[
        bool, Option("--resumable", help="The command resumes from its checkpoints, so it may be started again.")
    ] = False,
    spending: Spending,
    common: Common,
) -> None:
    """Run your own command under the same cap and ledger.

    It runs in a copy of the project. Write results to $RUNGWAY_OUTPUT_DIR and checkpoints to $RUNGWAY_CHECKPOINT_DIR.

    Examples:
        rungway exec --provider runpod --cap 5 --resumable -- python train.py --epochs 3
    """
    from rungway.cli.control import start
    from rungway.jobs.command import CommandWork

    new_run = common.new_run(name=spending.name, **spending.flags, **job.flags)
    start(CommandWork.draft(new_run, job.asked(command, resumable=resumable)), spending, common)


@server_getting_ready()
def sweep(
    *,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[DATA | -- COMMAND...]", help="Labelled text, or a command with a {NAME} for each --set."),
    ] = None,
    values: Annotated[
        list[str] | None, Option("--set", metavar="NAME=A,B", help="Values to try, or LOW..HIGH, or log:LOW..HIGH.")
    ] = None,
    search: Annotated[Flags, TableFlags("samples", "seed", "max_parallel", "rung")],
    model: options.Model = None,
    rows: RowFlags,
    metric: Annotated[
        str | None, Option(metavar="KEY", help="Rank by this: a metric of `run`, or a key of a command's metrics.json.")
    ] = None,
    minimise: Annotated[bool, Option("--minimise", "--minimize", help="A command's lowest --metric is best.")] = False,
    job: OwnCommand,
    fresh: Fresh = False,
    spending: Spending,
    common: Common,
) -> None:
    """Try many settings of a recipe or a command, under one cap.

    Without a command, it varies the recipe of one --rung, and ranks the trials on the validation rows. With one, it
    replaces each {NAME}, and ranks them by a key of the metrics.json that each writes to $RUNGWAY_OUTPUT_DIR. A range
    needs --samples, and a sweep has at most 1,000 trials.

    Examples:
        rungway sweep tickets.csv --set learning_rate=1e-4,3e-4 --set lora_r=4,8 --cap 10
        rungway sweep --set lr=log:1e-5..1e-2 --samples 20 --metric f1 --cap 10 -- python train.py --lr {lr}
    """
    from rungway.cli.control import start
    from rungway.jobs.series.series import SeriesWork
    from rungway.jobs.series.units import names_in, parse_values
    from rungway.ladder.recipe_sweep import RecipeSweep

    words = words or []
    flags: Flags = spending.flags | search | {"values": parse_values(values or [])}
    is_a_command = len(words) > 1 or names_in(words)
    if is_a_command:
        new_run = common.new_run(**flags, **job.flags)
        work = SeriesWork.draft_command_sweep(new_run, job.asked(words), fresh=fresh, metric=metric, minimise=minimise)
    elif minimise or job.is_given:
        raise ConfigError("Some of these options are for a sweep of your own command, which goes after `--`.")
    else:
        data = words[0] if words else None
        new_run = common.new_run(may_be_new=True, data=data, model=model, metric=metric, **rows, **flags)
        work = RecipeSweep.draft(new_run, fresh=fresh)
    start(work, spending, common)


@server_getting_ready()
def map_(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="With {item}, or {COLUMN} for a table.")],
    *,
    items: Annotated[str, Option(metavar="N|A:B|FILE", help="A range, the lines of a .txt, or the rows of a table.")],
    machines: Annotated[int, Option(metavar="N", help="Machines at once.")] = 1,
    at_a_time: Annotated[int, Option(metavar="K", help="Items at once on each machine.")] = 1,
    job: OwnCommand,
    encoding: options.Encoding = None,
    fresh: Fresh = False,
    spending: Spending,
    common: Common,
) -> None:
    """Run your own command once for each item, under one cap.

    Each item gets a $RUNGWAY_OUTPUT_DIR of its own. The same command again skips the items that are done. An item that
    fails is tried again alone, and then on each larger GPU in your lists. A map has at most 1,000,000 items.

    Examples:
        rungway map --items urls.csv --machines 4 --at-a-time 8 --cap 10 -- python embed.py {url}
    """
    from rungway.cli.control import start
    from rungway.jobs.series.series import SeriesWork

    new_run = common.new_run(encoding=encoding, **spending.flags, **job.flags)
    work = SeriesWork.draft_map(new_run, job.asked(command), items, fresh=fresh, machines=machines, at_a_time=at_a_time)
    start(work, spending, common)


@server_getting_ready()
def resume(
    *,
    run_id: Annotated[
        str | None, Argument(metavar="[RUN]", help="Default: the latest run.", autocompletion=run_names)
    ] = None,
    rungs: Annotated[
        str | None,
        Option(metavar="A,B", help="Add these rungs to a ladder, and ship it again.", autocompletion=rung_names),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The encoder for those rungs, if the run has none yet.")
    ] = None,
    max_latency_ms: Annotated[float | None, TableFlag("max_latency_ms")] = None,
    spending: Spending,
    common: Common,
) -> None:
    """Continue a run, or give it one more rung.

    It reattaches to a live job, downloads the results of a finished one, or continues from the checkpoints. --cap is
    the total for the run, including what it has spent.

    Examples:
        rungway resume first --cap 10
        rungway resume first --rungs lora
    """
    from rungway.cli.control import start
    from rungway.cli.rescue import rescue_without_folder
    from rungway.jobs.run import Run, id_of
    from rungway.ladder.kinds import work_of
    from rungway.settings.loading import flag_layer

    root = common.root()
    if run_id:
        named = Run(root, id_of(root, run_id))
        if not named.exists:
            rescue_without_folder(named.run_id, spending, common)
    work = work_of(Run.open(root, run_id))
    flags = {"provider": spending.provider, "gpus": spending.gpu_count, **work.cap_flags(spending.cap)}
    given = flag_layer(Path.cwd(), rungs=rungs, model=model, max_latency_ms=max_latency_ms, **flags)
    work.run.configure(common.config, given)
    work.admit(given)
    start(work, spending, common)


def report(
    *,
    run: Annotated[
        str | None, Argument(help="A run's id, name or folder. Default: the whole project.", autocompletion=run_names)
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: report.html in runs/, or in the run's.")] = None,
    common: Common,
) -> None:
    """Write an HTML page about the project, or about one run.

    The project's page names the best model that is still on disk, and compares the runs that have the same test rows.
    Once it exists, Rungway keeps it up to date. The pages run no scripts and use no network. They quote test texts, so
    share them only as you would share the data.

    Examples:
        rungway report
        rungway report first
    """
    from rungway.jobs.run import Run, run_ids
    from rungway.ladder.record import training_if_any
    from rungway.reports.pages import checked_page_name, write_project_page, write_run_page

    root = common.root()
    budget = common.load().budget
    if out:
        out = checked_page_name(out)
    if run is not None:
        opened = Run.open(root, run)
        training_if_any(opened)  # It raises if that part of the record is damaged.
        run = opened.run_id
        page = write_run_page(opened, budget, out)
    elif is_project(root) or run_ids(root):
        page = write_project_page(root, budget, out)
    else:
        raise ConfigError(f"{root} has no rungway.yaml and no runs. Name the project with --project.")
    answer(common.as_json, {"run_id": run, "report": page}, f"Report  {short(page)}")
