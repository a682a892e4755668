"""The families that ICD codes fall into: chapters, and the groups of full codes."""

import bisect
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

_ICD9_CHAPTERS = (140, 240, 280, 290, 320, 390, 460, 520, 580, 630, 680, 710, 740, 760, 780, 800)
_CODE = re.compile(r"(\d{3}|E\d{3}|[A-Z]\d[0-9A-Z])(\.?[0-9A-Z]{0,4})")


def families(labels: Sequence[str]) -> Bool[np.ndarray, "labels families"]:
    """Which labels are in each family of two or more. A label that is no ICD code is in none.

    An ICD-10 code, or an ICD-9 code that starts with E or V, takes its letter as its chapter.
    """
    members: dict[tuple[str, str | int], list[int]] = {}
    for place, label in enumerate(labels):
        if (code := _CODE.fullmatch(label)) and sum(map(str.isdigit, label[:3])) >= 2:
            group = code[1]
            chapter = bisect.bisect(_ICD9_CHAPTERS, int(group)) if group.isdigit() else group[0]
            members.setdefault(("chapter", chapter), []).append(place)
            members.setdefault(("group", group), []).append(place)
    shared = [places for places in members.values() if len(places) > 1]
    belongs = np.zeros((len(labels), len(shared)), bool)
    for family, places in enumerate(shared):
        belongs[places, family] = True
    return belongs
