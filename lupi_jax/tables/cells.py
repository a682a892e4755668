"""What the text of one cell means as a name, an id, a number or a time.

A parser raises ValueError with the end of a sentence that begins with the cell's text.
"""

import functools
import math
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime

MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "\\n"})
NO_NUMBER = MISSING | {"none", "unknown", "missing", "-", "--", ".", "?"}
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_WHOLE = re.compile(r"(-?[0-9]+)[.,]0+")
_ROUNDED_ID = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
_SPACED = re.compile(r"(?<=[0-9])[ '’](?=[0-9]{3}(?![0-9]))")
_PLAIN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<group>[.,])[0-9]{3}(?P<more>((?P=group)[0-9]{3})*"
    r"((?!(?P=group))[.,][0-9]+)?)"
)
_DATE = re.compile(
    r"([0-9]{1,4}|[a-z]{3,9})([-/. ]) ?([0-9]{1,2}|[a-z]{3,9}),?\2 ?([0-9]{1,4})(?:(?:t|,? )(.+))?"
)
_CLOCK = re.compile(r"([0-9]{1,2})((?::[0-9]{2}){1,2}(?:[.,][0-9]+)?) ?([ap]m)? ?(utc|z|[+-].+)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_USE_ISO = "Write times as 2024-01-31 14:30."


@dataclass
class Dialect:
    """How one file is written, as far as its cells have shown."""

    separator: str = ""  # Empty unless the file is a CSV file.
    decimal: str = ""
    padded: bool = False  # Whether numbers come with spaces, or with words such as NA.
    day_first: bool | None = None

    def use_decimal(self, mark: str) -> None:
        """Notes a decimal mark. A file has only one, or 1.234 could mean 1234."""
        if self.decimal not in ("", mark):
            raise ValueError(
                f"has '{mark}' as its decimal mark, and other numbers have '{self.decimal}'. "
                "Use one decimal mark throughout, and no thousands separators."
            )
        self.decimal = mark


def tidy(text: str) -> str:
    """Text without differences that nobody sees: outer and no-break spaces, split accents."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\ufeff", "")
    return text.strip(" \0").strip()


def folded(text: str) -> str:
    """Text in lower case, with plain letters and digits and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@functools.lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """The form in which columns and variables are named: "Heart Rate " becomes "heart_rate"."""
    return "_".join(folded(tidy(name).replace("_", " ")).rstrip(".").split())


def squashed(name: str) -> str:
    """The form in which names are looked up, so that "StayID" finds "stay_id"."""
    return canonical(name).replace("_", "")


def identifier(text: str) -> str:
    """An id as text, without the ".0" that it gains by passing through a column of floats."""
    if text.isdigit():
        return text
    if _ROUNDED_ID.fullmatch(text):
        raise ValueError("is an id that was rounded as a number. Export the ids again, as text.")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def category(text: str) -> str:
    """A category's canonical form, or "" for a missing value."""
    text = folded(text).rstrip(". ")
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return "" if text in MISSING else text


def _numeral(text: str) -> str:
    return _SPACED.sub("", folded(text).replace("\u2212", "-"))


def is_numeral(text: str) -> bool:
    """Whether `text` is a number in digits, with any decimal mark and thousands separator."""
    text = _numeral(text)
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def could_be_thousands(text: str) -> bool:
    """Whether `text` is like 1,234, which alone does not show its decimal mark."""
    grouped = _GROUPED.fullmatch(text)
    return grouped is not None and not grouped["more"]


def number(text: str, dialect: Dialect) -> float:
    """The number in a cell, or NaN if the cell says that there is none."""
    text = _numeral(text)
    if text in NO_NUMBER:
        return math.nan
    if text in TRUTH:
        return TRUTH[text]
    grouped = _GROUPED.fullmatch(text)
    if grouped and grouped["more"]:
        dialect.use_decimal("." if grouped["group"] == "," else ",")
        text = text.replace(grouped["group"], "")
    elif not _PLAIN.fullmatch(text):
        if text[0] in "<>≤≥":
            raise ValueError("is a bound, not a number. Write the number to use, or nothing.")
        raise ValueError("is not a number. Write a plain number, or nothing if it is missing.")
    elif "," in text:
        if grouped and dialect.separator != ";" and dialect.decimal != ",":
            raise ValueError(
                "could hold a decimal comma or a thousands separator. "
                "Use a decimal point, and no thousands separators."
            )
        dialect.use_decimal(",")
    elif "." in text:
        dialect.use_decimal(".")
    return float(text.replace(",", "."))


def is_date(text: str) -> bool:
    """Whether `text` has the look of a date, in any order and with or without a time."""
    date = _DATE.fullmatch(folded(text))
    if not date or not all(part.isdigit() or part[:3] in _MONTHS for part in date.group(1, 3)):
        return False
    return 4 in (len(date[1]), len(date[4])) or (date[2] in "/-" and len(date[4]) == 2)


def shows_day_first(text: str) -> bool | None:
    """True for a date like 31/01/2024, False for 01/31/2024, None if it does not tell."""
    date = _DATE.fullmatch(folded(text))
    if not date or len(date[1]) > 2 or not (date[1] + date[3]).isdigit():
        return None
    return True if int(date[1]) > 12 else False if int(date[3]) > 12 else None


def moment(text: str, dialect: Dialect) -> datetime | None:
    """The time in a cell, or None if the cell says that there is none."""
    text = folded(text)
    if text in MISSING:
        return None
    date = _DATE.fullmatch(text)
    clock = _CLOCK.fullmatch(date[5] or "0:00") if date else None
    if not date or not clock:
        raise ValueError(f"is not a date and time. {_USE_ISO}")
    first, mark, second, third = date.group(1, 2, 3, 4)
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif len(third) != 4:
        raise ValueError(f"does not show which part is the year. {_USE_ISO}")
    elif first.isalpha():
        month, day, year = first, second, third
    elif second.isalpha() or dialect.day_first or (mark == "." and dialect.day_first is None):
        day, month, year = first, second, third
    elif dialect.day_first is None and first != second:
        raise ValueError(f"could have the day or the month first. {_USE_ISO}")
    else:
        month, day, year = first, second, third
    hour = int(clock[1]) % 12 + 12 * (clock[3] == "pm") if clock[3] else int(clock[1])
    zone = "Z" if clock[4] in ("z", "utc") else clock[4] or ""
    try:
        month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        return datetime.fromisoformat(
            f"{year}-{month_number:02}-{int(day):02}T{hour:02}{clock[2]}{zone}"
        )
    except ValueError:
        raise ValueError(f"is not a date and time like the file's others. {_USE_ISO}") from None
