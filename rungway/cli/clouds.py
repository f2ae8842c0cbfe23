"""`rungway gpus` and `rungway doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, note, say, show_json, show_table, warn

DOCTOR_CAP_USD = "0.50"


def gpus(
    everything: Annotated[bool, Option("--all", help="Every GPU that RunPod has, not only your list.")] = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show RunPod's live stock and prices by datacenter."""
    with explaining_errors(as_json):
        from flows.config import flag_layer, load_config
        from flows.project import find_project
        from ledger.money import usd
        from providers.runpod.compute import RunPodProvider
        from providers.runpod.stock import stock_report
        from rungway.desks import desk_for

        found = find_project(project)
        entry = load_config(found, config, flag_layer(Path.cwd(), provider="runpod")).config.compute[0]
        provider = desk_for(found.root).provider(entry)
        assert isinstance(provider, RunPodProvider)
        report = stock_report(provider.catalog(), everything)
        if as_json:
            show_json(asdict(report))
            return
        rows = [
            [line.gpu, f"{line.memory_gb} GB", usd(line.hourly_usd), *(level.lower() for level in line.stock.values())]
            for line in report.gpus
        ]
        show_table([["GPU", "Memory", "Per hour", *report.datacenters], *rows], right=(1, 2))
        say("\nPrices include the disk. Stock is a hint, not a promise.")
        for message in report.notes:
            warn(message)
        if report.suggested_order:
            say(f"The top of your list is sold out. Try gpu_order: [{', '.join(report.suggested_order)}]")


def doctor(
    live: Annotated[bool, Option("--live", help="Also rent the cheapest pod for a few minutes, and test it.")] = False,
    cap: options.Cap = DOCTOR_CAP_USD,
    provider: options.Provider = None,
    yes: options.Yes = False,
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Check the configuration, the ledger and each provider."""
    with explaining_errors(as_json):
        from flows.config import flag_layer, load_config
        from flows.project import find_project
        from rungway.cli.consent import confirm
        from rungway.desks import desk_for
        from rungway.doctor import Check, free_checks, live_checks
        from tasks.errors import ConfigError

        found = find_project(project)
        settings = load_config(found, config, flag_layer(Path.cwd(), provider=provider, cap_usd=cap)).config
        desk, checks = desk_for(found.root), list[Check]()
        pods = [entry for entry in settings.compute if entry["provider"] == "runpod"]
        if live and not pods:
            raise ConfigError("--live tests RunPod, which is not in the compute list. Add --provider runpod.")

        def show(check: Check) -> None:
            checks.append(check)
            (note if as_json else say)(f"{check.result:8}{check.name}: {check.detail}")

        for check in free_checks(desk, settings):
            show(check)
        code = 2 if any(check.result == "failed" for check in checks) else 0
        if live and not code:
            found.require_real()
            note(f"Plan   one pod for a few minutes, at most ${settings.budget.run_cap}, booked as `doctor`.")
            confirm(yes)
            live_checks(desk, settings, pods[0], show)
            code = int(any(check.result == "failed" for check in checks))
        if as_json:
            show_json({"checks": [asdict(check) for check in checks]})
        raise Exit(code)
