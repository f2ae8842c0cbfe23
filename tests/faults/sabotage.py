"""The real `rungway` command with the part that FAULT_BROKEN names broken, to show that the matrix can fail."""

import os
import sys


def break_the_download():
    from rungway.leasing import download

    download.download_files = lambda *arguments, **options: None


def break_the_volumes_deletion():
    from rungway.providers.runpod.client import Client

    Client.delete_volume = lambda self, volume_id: None


def book_nothing():
    from rungway.ledger.leases import Lease

    Lease.seconds = lambda self, now: 0


def book_twice():
    from rungway.ledger.sheet import Sheet

    save = Sheet.save

    def with_a_second_row(sheet):
        if len(sheet.rows) == 1:
            sheet.update(sheet.append(), dict(zip(sheet.header, sheet.rows[0], strict=True)) | {"lease": "again"})
        return save(sheet)

    Sheet.save = with_a_second_row


# Each with the figure that must show it.
BREAKAGES = {
    "download": (break_the_download, "results_lost"),
    "volume-deletion": (break_the_volumes_deletion, "storage_left"),
    "booking": (book_nothing, "not_booked"),
    "booking-once": (book_twice, "booked_twice"),
}


def main(*arguments):
    from rungway.cli.app import app

    if broken := os.environ.get("FAULT_BROKEN"):
        BREAKAGES[broken][0]()
    app(list(arguments), prog_name="rungway")


if __name__ == "__main__":
    main(*sys.argv[1:])
