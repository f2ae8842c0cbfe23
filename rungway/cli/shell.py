"""`rungway shell`: a terminal on a run's machine, or on one that is rented for it."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from rungway.cli import options
from rungway.cli.completion import run_names
from rungway.cli.options import Common, OwnCommand, Spending
from rungway.cli.terminal import note
from rungway.errors import ConfigError, JobError
from rungway.ledger.money import usd
from rungway.wording import duration, short

if TYPE_CHECKING:
    from rungway.jobs.run import Run
    from rungway.leasing.controller import Controller
    from rungway.ledger.leases import Lease

LOOK_EVERY_S = 0.3


def shell(
    *,
    run_id: Annotated[
        str | None,
        Argument(metavar="[RUN]", help="A run or a lease. Without one, a machine is rented.", autocompletion=run_names),
    ] = None,
    job: OwnCommand,
    provider: options.Provider = None,
    gpu_count: options.GpuCount = None,
    cap: options.Cap = None,
    name: options.Name = None,
    yes: options.Yes = False,
    project: options.Project = None,
    config: options.ConfigFile = None,
) -> None:
    """Open a terminal on a run's machine, or rent one for it.

    The shell has the job's folder and environment, and ends with the job. Nothing in it is logged or masked.

    With --cap and no run, it rents a machine as `exec` would. When you leave the last shell, $RUNGWAY_OUTPUT_DIR is
    downloaded and the machine is ended. If the connection drops, it waits two minutes for `rungway shell RUN`.

    Examples:
        rungway shell first
        rungway shell --provider runpod --cap 3
    """
    common = Common(project, config)
    spending = Spending(provider=provider, gpu_count=gpu_count, cap=cap, yes=yes, name=name)
    if run_id is None and cap is None:
        raise ConfigError("Name a run whose machine to join, or rent one with --cap USD. `rungway runs` lists them.")
    if run_id is not None and any((job.is_given, provider, gpu_count, cap, name)):
        raise ConfigError("A run's machine is joined as it is. To rent one with these options, leave out the run.")
    if job.no_progress_minutes:
        raise ConfigError("--no-progress-minutes is for a command. A shell lasts until you leave it, or until its cap.")
    raise Exit(_join(run_id, common) if run_id else _rent(job, spending, common))


def _join(given: str, common: Common) -> int:
    from rungway.jobs.run import Run, id_of

    controller = common.controller()
    root = common.root()
    named_lease = next(iter(controller.books.select(key=given)), None)
    run = Run(root, named_lease.run_id if named_lease else id_of(root, given))
    if not run.leases():
        run = Run.open(root, given)
    lease = _wait_for_machine(controller, run, named_lease)
    if lease is None:
        raise ConfigError(f"{given} has no machine that is running. `rungway shell --cap USD` rents one.")
    return _attach(controller, run, lease)


def _rent(job: OwnCommand, spending: Spending, common: Common) -> int:
    from rungway.cli.control import get_consent, start_detached
    from rungway.jobs.command import CommandWork
    from rungway.jobs.ending import STATUSES, ending_of
    from rungway.jobs.presence import stop_controllers
    from rungway.leasing.signals import holding_signals

    run = common.new_run(name=spending.name, **spending.flags, **job.flags)
    work = CommandWork.draft(run, job.asked(["shell"], is_shell=True))
    controller = common.controller()
    get_consent(work, spending.yes)
    run.save()
    note(f"Run    {run.run_id}")
    # A controller of its own keeps the books, whatever happens to this terminal.
    with holding_signals(deliver=False) as controller.cancelled:
        start_detached(run)
        lease = _wait_for_machine(controller, run, None)
        if lease is None:
            stop_controllers(controller, run)
        elif _attach(controller, run, lease) != 0:
            return 1
        elif run.has_controller:
            note("Waiting for any other terminal to close, for the results, and for the machine to go...")
        while run.has_controller:
            # Closing this window must not end another terminal's work.
            if controller.cancelled():
                note(f"Run {run.run_id} finishes that by itself. `rungway cancel {run.run_id}` ends it at once.")
                return 1
            controller.pause(LOOK_EVERY_S)
    if (ending := ending_of(run)) is None:
        raise JobError(f"Its controller has died, and the machine may be up. Run `rungway cancel {run.run_id}`.")
    results = work.results()
    if results["seconds"]:
        note(f"Run {run.run_id}: {ending.status}, after {duration(results['seconds'])} and {usd(results['cost_usd'])}.")
        note(f"Outputs  {short(results['outputs'])}")
    if ending.message:
        note(ending.message, "red")
    return next((code for code, status in STATUSES.items() if status == ending.status), 130)


def _wait_for_machine(controller: "Controller", run: "Run", named_lease: "Lease | None") -> "Lease | None":
    has_said_so = False
    while not controller.cancelled():
        has_controller = run.has_controller
        open_leases = [lease for lease in run.leases() if lease.has_machine]
        if named_lease:
            open_leases = [lease for lease in open_leases if lease.name == named_lease.name]
        running = [lease for lease in open_leases if _is_running(controller, run, lease, has_controller)]
        if len(running) > 1:
            names = "".join(f"\n  {lease.name}  {lease.target}, on {lease.place}" for lease in running)
            raise ConfigError(f"Run {run.run_id} has several machines. Name one of its leases:{names}")
        if running:
            return running[0]
        if not has_controller or (named_lease and not open_leases):
            return None
        if not has_said_so:
            note("Waiting for the machine...")
            has_said_so = True
        controller.pause(LOOK_EVERY_S)
    return None


def _is_running(controller: "Controller", run: "Run", lease: "Lease", has_controller: bool) -> bool:
    """A provider is asked only about a job that has begun, since its controller may still be launching it."""
    from rungway.providers.machine import layout

    if has_controller and not (run.logs(lease.name) / layout.EVENTS).exists():
        return False
    return controller.provider(lease.compute).machine(lease.name).state == "running"


def _attach(controller: "Controller", run: "Run", lease: "Lease") -> int:
    """Gives the exit code, which is 1 if the connection was lost."""
    from rungway.cli.relay import relay
    from rungway.jobs.command import SHELL_PATIENCE_S
    from rungway.providers.machine import terminal
    from rungway.providers.protocol import HasTerminal

    provider = controller.provider(lease.compute)
    if not isinstance(provider, HasTerminal):
        raise ConfigError(f"{provider.name} cannot open a terminal.")
    left = duration(max((lease.deadline - controller.time_at(provider)).total_seconds(), 0))
    command = run.load().record.command if run.exists else None
    is_shell = command is not None and command.is_shell
    after = "Leaving gives it back; only $RUNGWAY_OUTPUT_DIR is kept." if is_shell else "Leaving does not stop its job."
    note(f"On {lease.place}, at {usd(lease.hourly_usd)} an hour, for at most {left} more. {after}")
    ending = relay(provider.open_terminal(lease.name), controller.cancelled)
    if ending == terminal.JOB_ENDED or not controller.books.lease(lease.name).is_open:
        note("The machine's job has ended, and the shell with it.")
    elif ending != terminal.CLOSED:
        waits = f", within {duration(SHELL_PATIENCE_S)}, or the machine is given back" if is_shell else ""
        note(f"The connection was lost. Come back with `rungway shell {run.run_id}`{waits}.", "red")
        return 1
    return 0
