"""`rungway gpus` and `rungway doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from rungway.cli import options
from rungway.cli.terminal import answer, confirm, note, say, table_of, warn
from rungway.errors import ConfigError
from rungway.ledger.money import usd
from rungway.settings.project import require_project

if TYPE_CHECKING:
    from rungway.providers.protocol import StockReport

DOCTOR_CAP_USD = "0.50"


def gpus(
    *,
    everything: Annotated[bool, Option("--all", help="Every GPU that can be rented, not only your lists.")] = False,
    provider: options.Provider = None,
    gpu_count: options.GpuCount = None,
    common: options.Common,
) -> None:
    """Show the clouds' prices, and their stock by datacenter.

    Examples:
        rungway gpus --provider runpod --all
    """
    from rungway.jobs.offers import stock_reports
    from rungway.providers.registry import CLOUDS

    if provider not in (None, *CLOUDS):
        raise ConfigError(f"--provider: only {' and '.join(CLOUDS)} have GPUs to list.")
    reports = stock_reports(common.controller(), common.load(provider=provider, gpus=gpu_count), everything)
    if not common.as_json:
        for cloud, report in reports:
            _show_stock(cloud.name, cloud.settings.gpus, report)
    listed = [{"provider": cloud.name, "gpu_count": cloud.settings.gpus, **asdict(report)} for cloud, report in reports]
    document = {"providers": listed}
    answer(common.as_json, document, "Prices are all in: GPU, CPU, memory and disk. Stock is a hint, not a promise.")


def _show_stock(cloud: str, gpu_count: int, report: "StockReport") -> None:
    from rungway.ledger.leases import hardware_of

    if report.gpus:
        rows = [[f"GPU on {cloud}", "Memory", "Per hour", *report.datacenters]]
        for line in report.gpus:
            stock = [level.lower() for level in line.stock.values()]
            rows.append([hardware_of(line.gpu, gpu_count) or "", f"{line.memory_gb} GB", usd(line.hourly_usd), *stock])
        say(table_of(rows, right=(1, 2)))
        say()
    for message in report.notes:
        warn(message)
    if report.suggested_order:
        say(f"The top of your list is sold out. Try gpu_order: [{', '.join(report.suggested_order)}]\n")


def doctor(
    *,
    live: Annotated[bool, Option("--live", help="Also rent and test each cloud's cheapest GPU, for minutes.")] = False,
    cap: options.Cap = DOCTOR_CAP_USD,
    provider: options.Provider = None,
    yes: options.Yes = False,
    common: options.Common,
) -> None:
    """Check the configuration, the ledger and each provider.

    With --live, it rents each cloud's cheapest GPU for at most $0.50 each, and checks on your own account that a
    machine boots, trains a small model, keeps its results and ends.

    Examples:
        rungway doctor
        rungway doctor --live --provider runpod
    """
    from rungway.doctor import Check, examine_modal, examine_runpod, free_checks

    config = common.load(provider=provider, cap=cap)
    controller = common.controller()
    examiners = {"runpod": examine_runpod, "modal": examine_modal}
    # The list is reversed so that each cloud's first entry is the one that stays.
    clouds = {entry["provider"]: entry for entry in reversed(config.compute) if entry["provider"] in examiners}
    if live and not clouds:
        raise ConfigError("--live tests a cloud, and the compute list has none. Add --provider runpod or modal.")

    checks: list[Check] = []
    write_line = note if common.as_json else say

    def show(check: Check) -> None:
        checks.append(check)
        write_line(f"{check.result:8}{check.name}: {check.detail}")

    def any_failed() -> bool:
        return any(check.result == "failed" for check in checks)

    for check in free_checks(controller, config):
        show(check)
    code = 0
    if any_failed():
        code = 2
    elif live:
        require_project(common.root())
        cost = f"at most ${config.budget.run_cap}, booked as `doctor`"
        note("\n".join(f"Plan   one machine on {name} for a few minutes, {cost}." for name in clouds))
        confirm(yes)
        for name, entry in clouds.items():
            examiners[name](controller, config, entry, show)
        if any_failed():
            code = 1
    answer(common.as_json, {"checks": [asdict(check) for check in checks]})
    raise Exit(code)
