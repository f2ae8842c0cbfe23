"""`rungway gpus` and `rungway doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, note, say, show_json, show_table, warn

DOCTOR_CAP_USD = "0.50"


def gpus(
    everything: Annotated[bool, Option("--all", help="Every GPU that can be rented, not only your lists.")] = False,
    provider: options.Provider = None,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show the clouds' live prices, and their stock by datacenter."""
    with explaining_errors(as_json):
        from ledger.money import usd
        from providers.registry import CLOUDS
        from rungway.desks import desk_for
        from rungway_core.config.loading import flag_layer, load_config
        from rungway_core.config.project import find_project
        from rungway_core.errors import ConfigError
        from rungway_core.planning.offers import stock_reports

        if provider not in (None, *CLOUDS):
            raise ConfigError(f"--provider: only {' and '.join(CLOUDS)} have GPUs to list.")
        found = find_project(project)
        compute = load_config(found, config, flag_layer(Path.cwd(), provider=provider)).config.compute
        reports = stock_reports(desk_for(found.root), compute, everything)
        if as_json:
            show_json({"providers": [{"provider": name, **asdict(report)} for name, report in reports]})
            return
        for name, report in reports:
            rows = [
                [line.gpu, f"{line.memory_gb} GB", usd(line.hourly_usd), *map(str.lower, line.stock.values())]
                for line in report.gpus
            ]
            if rows:
                show_table([[f"GPU on {name}", "Memory", "Per hour", *report.datacenters], *rows], right=(1, 2))
                say()
            for message in report.notes:
                warn(message)
            if report.suggested_order:
                say(f"The top of your list is sold out. Try gpu_order: [{', '.join(report.suggested_order)}]\n")
        say("Prices are all in: GPU, CPU, memory and disk. Stock is a hint, not a promise.")


def doctor(
    live: Annotated[
        bool, Option("--live", help="Also rent each cloud's cheapest GPU for a few minutes, and test it.")
    ] = False,
    cap: options.Cap = DOCTOR_CAP_USD,
    provider: options.Provider = None,
    yes: options.Yes = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Check the configuration, the ledger and each provider."""
    with explaining_errors(as_json):
        from rungway.cli.consent import confirm
        from rungway.desks import desk_for
        from rungway.doctor.checks import Check, free_checks
        from rungway.doctor.modal import examine_modal
        from rungway.doctor.runpod import examine_runpod
        from rungway_core.config.loading import flag_layer, load_config
        from rungway_core.config.project import find_project
        from rungway_core.errors import ConfigError

        found = find_project(project)
        settings = load_config(found, config, flag_layer(Path.cwd(), provider=provider, cap_usd=cap)).config
        desk, checks = desk_for(found.root), list[Check]()
        examiners = {"runpod": examine_runpod, "modal": examine_modal}
        clouds = {entry["provider"]: entry for entry in reversed(settings.compute) if entry["provider"] in examiners}
        if live and not clouds:
            raise ConfigError("--live tests a cloud, and the compute list has none. Add --provider runpod or modal.")

        def show(check: Check) -> None:
            checks.append(check)
            (note if as_json else say)(f"{check.result:8}{check.name}: {check.detail}")

        for check in free_checks(desk, settings):
            show(check)
        code = 2 if any(check.result == "failed" for check in checks) else 0
        if live and not code:
            found.require_real()
            each = f"at most ${settings.budget.run_cap}, booked as `doctor`"
            note("\n".join(f"Plan   one machine on {name} for a few minutes, {each}." for name in clouds))
            confirm(yes)
            for name, entry in clouds.items():
                examiners[name](desk, settings, entry, show)
            code = int(any(check.result == "failed" for check in checks))
        if as_json:
            show_json({"checks": [asdict(check) for check in checks]})
        raise Exit(code)
