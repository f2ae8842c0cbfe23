"""Reads RunPod's bill, whose hourly records arrive late. No record does not mean free."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from providers.runpod.client import Client

HOUR = timedelta(hours=1)
COMPLETE_AFTER = timedelta(days=2)
ID_FIELDS = {"pods": "podId", "network-volumes": "networkVolumeId"}


def closed_bill(
    client: Client, kind: str, item: str, start: datetime, end: datetime, slack: timedelta
) -> Decimal | None:
    """The total, once every hour from `start` to `end` has closed and has a record.

    Our times enclose RunPod's by up to `slack`. An end that nobody saw may be hours late, so an hour with no record is
    taken as empty once `COMPLETE_AFTER` has passed.
    """
    first, last = (moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0) for moment in (start, end))
    records = client.bill(kind, ID_FIELDS[kind], item, first, last + HOUR)
    hours = (first + number * HOUR for number in range((last - first) // HOUR + 1))
    needed = {hour for hour in hours if hour + HOUR > start + slack and hour < end - slack}
    missing = needed - {datetime.fromisoformat(record["startTime"]) for record in records}
    if not records or client.now() < last + (COMPLETE_AFTER if missing else HOUR):
        return None
    return sum((Decimal(str(record["totalAmount"])) for record in records), Decimal(0))
