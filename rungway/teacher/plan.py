"""What a teacher would be sent, and what that should cost."""

from collections.abc import Callable, Iterator
from decimal import Decimal

from rungway.data.rows import Row
from rungway.jobs.demand import CallsPlan
from rungway.settings.teacher import TEACHER
from rungway.spelling import option
from rungway.teacher.pool import TeachersPool
from rungway.wording import counted


def plan_for(pool: TeachersPool, other_rows: list[Row], allowance: Callable[[], Decimal]) -> CallsPlan:
    """The `other_rows` are asked about beside the pool's. The `allowance` is read only if they cost money."""
    candidates = [*pool.unasked(), *other_rows]
    wanted = pool.still_wanted() + len(other_rows)
    usd_a_row = pool.usd_a_row(candidates)
    is_paid = wanted > 0 and not pool.price.is_free
    most_usd = allowance() if is_paid else Decimal(0)
    rows = min(wanted, pool.rows_for(most_usd, candidates))
    return CallsPlan(
        target=TEACHER,
        model=pool.model,
        host=pool.host.name,
        leaves_this_machine=not pool.host.is_this_machine,
        wanted_rows=wanted,
        rows=rows,
        examples=min(len(pool.examples.rows), pool.settings.examples),
        expected_usd=usd_a_row * rows,
        every_row_usd=usd_a_row * wanted,
        most_usd=most_usd,
        is_paid=is_paid,
        notes=list(_notes(pool, candidates)),
    )


def _notes(pool: TeachersPool, candidates: list[Row]) -> Iterator[str]:
    if pool.price.source:
        yield (
            f"The teacher is priced at {pool.price}, which is {pool.price.source}. If {pool.host.name} charges you "
            f"otherwise, give {option('--teacher-price', 'IN,OUT')}."
        )
    if stored := len(pool.rows) - len(pool.unasked()):
        yield f"The teacher's answers for {counted(stored, 'text')} were bought earlier, and cost nothing now."
    if cut := sum(map(pool.prompt.is_cut, candidates)):
        length = counted(pool.prompt.max_characters, "character")
        yield f"The teacher is sent only the first {length} of {counted(cut, 'longer text')}."
