"""Dollar arithmetic and display."""

from decimal import ROUND_UP, Decimal

MICRO = Decimal("0.000001")
HOURS_A_MONTH = 720


def rounded_up(amount: Decimal) -> Decimal:
    """Rounds up to a millionth, so that the books never show less than was spent."""
    return amount.quantize(MICRO, ROUND_UP)


def in_millionths(amount: Decimal) -> int:
    return int(amount * 10**6)


def cost_of(hourly_usd: Decimal, seconds: float) -> Decimal:
    return rounded_up(hourly_usd * Decimal(f"{max(seconds, 0):.6f}") / 3600)


def usd(amount: Decimal | float) -> str:
    """Shows cents, and more places only where cents would show a cost as nothing."""
    return f"${amount:.4f}" if 0 < amount < Decimal("0.01") else f"${amount:,.2f}"
