"""`rungway plan`."""

from pathlib import Path

from rungway.cli import options
from rungway.cli.terminal import explaining_errors, say, show_json, show_table, warn


def plan(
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
    project: options.Project = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show what `run` would rent, how long it would take and what it would cost. It rents nothing."""
    with explaining_errors(as_json):
        from ledger.money import usd
        from rungway.cli.starting import load_with_notes, show_draft
        from rungway_core.config.loading import flag_layer
        from rungway_core.config.project import find_project
        from rungway_core.planning.forecast import forecast
        from rungway_core.planning.plan import likely, offer_table
        from rungway_core.runs.training_data import draft_run

        columns = {"text_column": text_column, "label_column": label_column, "group_column": group_column}
        rows = {"data": data, "test": test, "folds": folds, "encoding": encoding, **columns}
        choices = {"rungs": rungs, "model": model, "seeds": seeds, "strategy": strategy, "provider": provider}
        found = find_project(project)
        settings = load_with_notes(found, config, flag_layer(Path.cwd(), **rows, **choices, cap_usd=cap)).config
        show_draft(draft := draft_run(settings.experiment))
        whole = forecast(found.root, settings, draft.training)
        if as_json:
            return show_json(whole.as_json())
        for each in whole.rungs:
            taken = likely(each.lines)
            say(
                f"\n{each.rung}" + (f", estimated from {taken.estimate.source}" if taken and taken.estimate else ""),
                "bold",
            )
            show_table(offer_table(each.lines, each.room_usd), right=(3, 6))
        if any(line.offer.hourly_usd for each in whole.rungs for line in each.lines):
            left = usd(max(float(whole.room_usd - whole.high_usd), 0))
            say(f"\nExpected    {usd(whole.expected_usd)}")
            say(f"High        {usd(whole.high_usd)}, the top of the ranges, which includes a 20% buffer")
            say(f"Worst case  {usd(whole.worst_case_usd)}, where the caps would stop it")
            say(f"Left        {left} after the high figure, of {usd(whole.room_usd)} free under {whole.tightest}")
        else:
            say("\nThis run is free.")
        for message in whole.notes:
            warn(message)
    return None
