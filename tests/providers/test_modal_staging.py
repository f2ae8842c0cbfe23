"""Staged data of many files on Modal, whose Volumes limit what they hold and what they list."""

import io
from decimal import Decimal

import modal
import pytest

from rungway.jobs.data_sources import read_source
from rungway.jobs.run import Run
from rungway.leasing.staged import billing_data, staged_on, unstage
from rungway.providers.errors import AccountError
from rungway.providers.modal.account import Account
from rungway.providers.staging import Content, DataFolder
from tests.accidents.test_staging import missing, provider_of, rent_with
from tests.providers.account import on

pytestmark = on("modal")


def photos(project, count):
    for number in range(count):
        project.write(f"set/{number:03}", "pixels")
    return {"set": read_source(Run(project.root), "set", str(project.root / "set"))}


def test_it_neither_fills_the_volume_of_results_nor_is_ever_listed(project, account):
    account.standin.most_inodes = account.standin.most_listed = 30
    data = photos(project, 40)
    account.finish(rent_with(account, data, 'ls set/ | wc -l > "$RUNGWAY_OUTPUT_DIR/model"; rm set/000'))
    assert (account.model(), missing(account, data)) == ("40\n", 0)
    assert any(path.endswith("/000") for path in account.standin.stored("staged/"))
    [held] = staged_on(account.controller, provider_of(account))
    assert (held.names, held.staged.size, len(billing_data(account.controller))) == ("set", 240, 1)
    assert unstage(account.controller, held)
    assert (account.standin.stored("staged/"), billing_data(account.controller)) == ([], {})


def test_an_upload_that_breaks_off_is_booked_and_goes_on_where_it_stopped(project, account):
    account.standin.most_listed = 30
    data = photos(project, 203)
    project.write("set/201", "edited")
    with pytest.raises(AccountError, match="set/201 has changed"):
        rent_with(account, data)
    [held] = staged_on(account.controller, provider_of(account))
    assert held.staged.size >= 200 * 6
    assert (len(billing_data(account.controller)), missing(account, data)) == (1, 3 * 6)


def test_what_an_earlier_release_staged_beside_the_results_is_booked_and_pruned(account):
    provider, owner = provider_of(account), account.controller.books.home.id
    nested = [f"nested/{number % 3}/{number}" for number in range(9)]
    volume = modal.Volume.from_name("rungway", create_if_missing=True, **Account(provider.settings, str).where)
    with volume.batch_upload() as batch:
        for path in ["small/a", *nested, *(f"flat/{number}" for number in range(9))]:
            batch.put_file(io.BytesIO(b"pixels"), f"staged/{owner}/{path}")
    account.standin.most_listed = 5
    found = {held.staged.key: held for held in staged_on(account.controller, provider)}
    sizes = {key: held.staged.size for key, held in found.items()}
    assert sizes == {"small": 6, "nested": 54, "flat": 100 << 30}
    assert all(rate > Decimal(0) for rate in billing_data(account.controller).values())
    assert all(unstage(account.controller, held) for held in found.values())
    assert (account.standin.stored("staged/"), billing_data(account.controller)) == ([], {})


def test_a_folder_with_more_files_than_modal_takes_is_refused_in_the_plan(account):
    files = dict.fromkeys((f"all/{number}" for number in range(262_145)), Content(1, "0"))
    with pytest.raises(AccountError, match="/photos/all has 262,145 files"):
        missing(account, {"set": DataFolder("/photos", files)})
