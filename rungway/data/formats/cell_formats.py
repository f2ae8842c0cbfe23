"""A workbook's numbers and dates as their cells display them.

Regional settings are not followed: the decimal mark is always a point, and months and days have English names.
"""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

# Quoted text, a bracketed colour or currency, an escaped or padding character, a word, or any one character.
TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
DIGITS = ("0", "#", "?")
# What these show depends on the reader's regional settings, so they become ISO dates.
REGIONAL = re.compile(r"mm-dd-yy$|m/d/yy h:mm$|\[\$-(F800|F400|x-sys)", re.IGNORECASE)
DATE_CODES = {
    "yyyy": "%Y", "yyy": "%Y", "yy": "%y", "y": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%-m", "dddd": "%A",
    "ddd": "%a", "dd": "%d", "d": "%-d", "hh": "%H", "h": "%-H", "ss": "%S", "s": "%-S", "am/pm": "%p",
}  # fmt: skip
EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)


def display(value: object, number_format: str) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number(value, _sections(number_format))
    if isinstance(value, date | time):
        return _moment(value, number_format)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


@lru_cache(maxsize=1024)
def _sections(number_format: str) -> list[list[str]]:
    """Gives the tokens for positive numbers, for negative ones and for zero."""
    sections: list[list[str]] = [[]]
    for token in TOKEN.findall(number_format[:255]):  # Excel allows no longer format.
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if len(token) > 1 and token[0] in "[_*":
        return ""
    return token.strip('"') if token[0] == '"' else token.removeprefix("\\")


def _general(value: float) -> str:
    """Excel keeps 15 digits, so 0.1 + 0.2 shows as 0.3."""
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _section_for(value: float, sections: list[list[str]]) -> tuple[list[str], str]:
    """Gives the tokens that format the value, and its sign unless they spell that themselves."""
    if value < 0 and len(sections) > 1:
        return sections[1], ""
    if value == 0 and len(sections) > 2:
        return sections[2], ""
    return sections[0], "-" if value < 0 else ""


def _number(value: float, sections: list[list[str]]) -> str:
    tokens, sign = _section_for(value, sections)
    is_conditional = any(token.startswith(("[<", "[>", "[=")) for section in sections for token in section)
    is_scientific_or_fraction = not {"E", "e", "/", "@"}.isdisjoint(tokens)
    if is_conditional or is_scientific_or_fraction or not tokens or abs(value) == float("inf"):
        return _general(value)
    if set(DIGITS).isdisjoint(tokens):
        words = (_general(abs(value)) if token.lower() == "general" else _literal(token) for token in tokens)
        return (sign + "".join(words)).strip()

    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], tokens[point + 1 :]
    number = Decimal(_general(abs(value))).scaleb(2 * tokens.count("%"))
    places = sum(token in DIGITS for token in after)
    whole, _, decimals = f"{number.quantize(Decimal(1).scaleb(-places), context=EXACT):f}".partition(".")
    decimals = decimals.rstrip("0").ljust(after.count("0"), "0")
    suffix = "".join(_literal(token) for token in after if token not in (*DIGITS, ","))
    return f"{sign}{_whole_part(whole, before)}{'.' if decimals else ''}{decimals}{suffix}".strip()


def _whole_part(digits: str, tokens: list[str]) -> str:
    """Fills the places from the right. The leftmost takes all the digits that remain."""
    digits = digits.lstrip("0").zfill(tokens.count("0"))
    places = [index for index, token in enumerate(tokens) if token in DIGITS]
    pieces = ["" if token in (*DIGITS, ",") else _literal(token) for token in tokens]
    if not places:
        return "".join(pieces) + digits
    if "," in tokens[places[0] : places[-1]]:
        digits = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
        places = places[:1]
    for index in reversed(places[1:]):
        pieces[index] = digits[-1:]
        digits = digits[:-1]
    pieces[places[0]] = digits
    return "".join(pieces)


def _moment(value: date | time, number_format: str) -> str:
    tokens = _sections(number_format)[0]
    codes = [token.lower() for token in tokens]
    if REGIONAL.match(number_format) or not DATE_CODES.keys() & codes:
        return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
    fields = [index for index, code in enumerate(codes) if code in DATE_CODES]
    pieces = list(map(_literal, tokens))
    for order, index in enumerate(fields):
        pattern = DATE_CODES[codes[index]]
        after_hours = order > 0 and codes[fields[order - 1]][0] == "h"
        before_seconds = order + 1 < len(fields) and codes[fields[order + 1]][0] == "s"
        if after_hours or before_seconds:  # The same letter means months elsewhere.
            pattern = pattern.replace("m", "M")
        pieces[index] = value.strftime(pattern.replace("H", "I") if "am/pm" in codes else pattern)
    return "".join(pieces).strip()
