"""How far each cue reaches: a grammar over a string that has one letter, its role, per token.

Beside the roles of `lupi_jax.text.cues`:

    w  a word                    m  a word of a term          _  a later word of a cue
    .  a sentence's end          L  a line's end              P  a paragraph's end
    Z  a note's end              b  a list item's mark        e  a minus sign, as in "-fever"
    H  a heading                 X  one that is left out      x  a subheading
    , : ( ) - + ?                themselves

Every repetition that can fail is bounded or possessive, so time is linear in a note's length.
"""

import re
from itertools import chain

import numpy as np
from jaxtyping import UInt8

from lupi_jax.text.search import spread
from lupi_jax.text.tokens import one_of

STATUSES = ("present", "hypothetical", "family", "negated")
PRESENT, HYPOTHETICAL, FAMILY, NEGATED, LEFT_OUT = range(5)

_PARTS = {
    # One finding, with its modifiers.
    "ITEM": "[wmga_skOBf]",
    "LABEL": "[wmga_|&]{1,6}:",
    # A comma or "and" before a new clause or a newly affirmed finding.
    "CLAUSE": r"""(?: ,&? | & ) _* (?: [SWcChvjr+] | [wmga_]{1,6} (?: [chvjkUE] | C(?!_*s) | [+:] )
                 | a [wmga_]{0,6}+ (?! (?: ,[wm]{1,4} ){0,6} ,?\| ) | [pi] )""",
    "BRACKETS": r"\( [^().LPZTU]{0,20} \)",
    # The lines after a colon: those with a mark, or else all up to a gap or a label.
    "LINES": r"""(?: (?: [LP]++ b [^LPZ]*+ )++ | (?: L [^LPZ:.HXG]++ \.? (?= [LPZ] ) )++ )""",
}
_PARTS["LIST"] = r"""
    (?: (?! {CLAUSE} ) (?: {ITEM} (?!:) | [,&|piWF] | {BRACKETS} ) ){{1,80}}+
""".format(**_PARTS)


def _rules(*patterns: str) -> list[re.Pattern[bytes]]:
    """Compiles patterns in which <NAME> is a part, and whose only group is the scope."""
    filled = [re.sub(r"<(\w+)>", lambda name: _PARTS[name[1]], pattern) for pattern in patterns]
    return [re.compile(pattern.encode(), re.VERBOSE) for pattern in filled]


# Rules that read forwards from a cue.
_FORWARD = {
    HYPOTHETICAL: _rules(
        # "Return if you have fever", "Call for any of these:" and the lines below.
        r"I ( (?: (?! ,[SUv] ) [^.LPZT;)(] | <BRACKETS> ){1,100}+ (?: (?<=:) <LINES> )? )",
        # "Rule out sepsis or pneumonia", "Watch for:" and the lines below.
        r"Y ( [_g]*+ : <LINES> | _*+ :? <LIST> )",
        # "Should bleeding occur".
        r"j (?<= [.LPZb,:]j ) ( [wmga_|]{1,10} )",
        # "Possible pneumonia", "?pneumonia".
        r"y ( [wmga_|]{1,8} )",
        r"\? (?<= [.LPZb,:(-]\? ) ( [wmga_]{1,5} )",
    ),
    FAMILY: _rules(
        # A family history section runs to a gap, another label, or a sentence on the patient.
        r"""G _*+ (?: : | (?<= [LPZ]G ) (?=[LP]) | (?<= [LPZ]G_ ) (?=[LP]) ) [LP]*+
            ( (?: (?! L (?! [wmga_]{0,2}[Fx] | m{1,6}: ) <LABEL> | [.L]S ) [^PZHX] )*+ )""",
        # "Family history of stroke".
        r"G ( (?: (?! [,&]_*[Shr] ) [^.LPZTHX] ){1,80}+ )",
        # "Mother died of a stroke", but not "lives with his mother" or "wife reports fever".
        r"""F (?<![pW]F) (?<![pW][ag]F) (?<![pW][ag]wF)
            ( [wga_&|F(),U]{0,6}? (?: [hcCWm:-] ) [^.LPZTSrHX]{0,60}+ )""",
    ),
    NEGATED: _rules(
        # "No fever, chills or cough", "no sign that he has sepsis", "Denies:" and the lines below.
        r"""[ND] (?<![cC]D) (?! _* [pi] )
            ( [_g]*+ (?<!:N) : <LINES>
            | [_g]*+ (?: : | [wg]{0,2} t (?: S_* [chC] )? | S_* [chC] | [aw]? G )? <LIST> )""",
        # "Negative troponin", "(-) fever"; "HIV negative" looks back instead.
        r"E (?<![mcC:]E) ( _*+ (?: [wmga_|] (?!:) ){1,8}+ )",
        r"V ( _*+ [wmga]{1,3} (?: \| [wmga]{1,3} )? )",
        # "Was not given heparin", "not febrile", "non-tender".
        r"D (?<=[cC]D) ( _*+ [wmga]{1,3} )",
        r"O ( [wma] )",
        # "+cough, -fever".
        r"e ( (?<=,e) [wmg]{1,3} | [wmg]{1,3} (?= ,[e+] ) )",
    ),
}
# Rules that read backwards from a cue, on the reversed string: a cue's later words come first.
_SUBJECT = r"""
    (?: w? _* C (?: [wmga_|&s] | ,(?<=[&|],) | ,(?= [wmga_]{1,4}[,.LPZ:] ) ){1,30}+
    | (?: w? _* [ch] | [:(?-] )? (?: [wmga_|] | \) [wm]{1,3} \( ){1,10}+ )
"""
_BACKWARD = {
    HYPOTHETICAL: _rules(rf"B ( (?= _*[cC] ) {_SUBJECT} | [wm_|]{{1,4}} )"),
    FAMILY: _rules(
        # "Diabetes in his mother", "Stroke: father", "Asthma runs in the family".
        r"F (?: [wga_]{0,3} i | (?<![rchv]F) [wg]? [:(-] ) ( [wmga_&|s]{1,12} )",
        r"R ( [wmga_&|,cC]{1,16} )",
    ),
    NEGATED: _rules(
        # "Pneumonia was ruled out", "influenza negative", "effusion is not seen".
        rf"""[ED] (?: (?= w?_*[cC] ) | (?<=E) (?=m) | (?<![wmga][ED]) (?<![wmga]_[ED]) )
            ( {_SUBJECT} )""",
        # "HIV, hepatitis and syphilis negative".
        r"E ( m{1,6} &,? m{1,6} (?: ,m{1,6} ){0,12} ) (?= [.LPZ:b] )",
        # "Fever: no", "Fever: denies".
        r"N (?: (?<=[.LPZ,)]N) | (?<=:[wm]N) | (?<=:[wm][wm]N) ) [:?-] ( [wmga_|]{1,8} )",
        # "Pain free".
        r"f (?<![wm]f) ( [wm]{1,2} )",
    ),
}
# A section that is left out runs to the next heading, a known one or one that stands apart.
_LEFT_OUT = _rules(r"( X (?: (?! P [^LPZXxm.,:b]{1,6} : [LP] | G_*[:LP] ) [^HZ] )*+ )")
_WORD = one_of("wmga_skOBf")
_PREPOSITION = one_of("piW")


def _reach(rules: list[re.Pattern[bytes]], roles: bytes) -> np.ndarray:
    """Every position in the scope of any of the rules."""
    spans = [found.span(1) for rule in rules for found in rule.finditer(roles)]
    if not spans:
        return np.zeros(0, np.int64)
    return spread(*np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2).T)


def statuses(roles: UInt8[np.ndarray, " tokens"]) -> UInt8[np.ndarray, "2 tokens"]:
    """Each token's status from the cues before it, and from those after. The highest wins."""
    forwards = roles.tobytes()
    backwards = forwards[::-1]
    status = np.zeros((2, len(roles)), np.uint8)
    for value in (HYPOTHETICAL, FAMILY, NEGATED):
        ahead = _reach(_FORWARD[value], forwards)
        if value == NEGATED:
            ahead = ahead[~_in_prepositional_phrase(roles[ahead], ahead)]
        status[0, ahead] = value
        status[1, len(roles) - 1 - _reach(_BACKWARD[value], backwards)] = value
    if b"X" in forwards:
        status[:, _reach(_LEFT_OUT, forwards)] = LEFT_OUT
    return status


def _in_prepositional_phrase(roles: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Which words of the scopes follow a preposition, with no comma or conjunction between."""
    opens = ~_WORD[roles]
    opens[1:] |= positions[1:] != positions[:-1] + 1
    opener = np.maximum.accumulate(np.where(opens, np.arange(len(roles)), 0))
    return _PREPOSITION[roles[opener]]
