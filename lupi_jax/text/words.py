"""The form in which words are compared: lower case, singular, without accents or possessives."""

import functools
import re
import unicodedata


def word_set(text: str) -> frozenset[str]:
    """The words of a list that is written as running text."""
    return frozenset(text.split())


FUNCTION_WORDS = word_set("""
    a about above across after again against all almost along already also although always am among
    an and another any anything are around as at away be because been before being below besides
    between both but by can cannot could did do does doing done down due during each either else
    enough etc even ever every few for from further had has have having he her here hers herself him
    himself his how however i if in into is it its itself just least less many may me might more
    most much must my neither never no none nor not nothing now of off often on once one only onto
    or other otherwise our ours out over own per perhaps quite rather same several shall she should
    since so some something sometimes somewhat soon still such than that the their theirs them then
    there therefore these they this those though three through throughout thus to too toward towards
    two under unless until up upon us very via was we well were what when where whereas whether
    which while who whom whose why will with within without would yes yet you your yours
""")
# The last are verbs whose -s matters: "returns for" reports a visit, "return for" is advice.
_NOT_PLURAL = FUNCTION_WORDS | word_set("""
    aids ards ascites atlas biceps bias caries diabetes faeces feces forceps graves herpes hives
    lens measles menses mumps news pancreas pons quadriceps rabies rales rickets scabies series
    shingles species triceps calls presents returns rules
""")
_IRREGULAR = {
    "apices": "apex", "atria": "atrium", "bacteria": "bacterium", "calories": "calorie",
    "calves": "calf", "children": "child", "criteria": "criterion", "dies": "die",
    "diverticula": "diverticulum", "feet": "foot", "gases": "gas", "lenses": "lens", "lies": "lie",
    "men": "man", "teeth": "tooth", "testes": "testis", "varices": "varix", "women": "woman",
}  # fmt: skip
# The first ending that fits is replaced.
_ENDINGS = [
    (re.compile(ending + "$"), singular)
    for ending, singular in [
        (r"(embol|thromb|calcul|bronch|nev|fung|bacill|cocc|menisc|alveol|glomerul)i", r"\1us"),
        (r"(ul|br|ll|in|rs|iv|ur|chi)ae", r"\1a"),
        (r"(thora)ces", r"\1x"),
        (r"(ss|us|is|os)", r"\1"),
        (r"ies", "y"),
        (r"((?<![eo])ache|(?:d|^n|^h|p|cl|^l|^r)ose|[abfcom]use|^use)s", r"\1"),
        (r"(o|sta|ta|ly|the|cri|nte|re|ia)ses", r"\1sis"),
        (r"(ss|us|sh|ch|x)es", r"\1"),
        (r"s", ""),
    ]
]
_LONGEST_WORD = 64
_SYLLABLES = re.compile(
    r"(?:[^aeiouy]|[bcfgps]l|[bcdfgptw]r|[cpstw]h|s[ckmnptw]|s[cpt]r|thr|tw|kn)?[aeiouy]+"
    r"(?:[^aeiouy]?|[lmnr][^aeiouy]|[cgpst]h|ck|[cfpsx]t|s[kmp]|ff|ss|gg|dd|ght|tch|gn"
    r"|[^aeiouy]{1,2}[aeiouy]+[^aeiouy]{0,2})s?"
)
_SHORTHAND = word_set("bpm cmp hrs lbs mcg mls mrs pls prn pts qhs tbsp tsp wks wnl yrs")


def singular(word: str) -> str:
    """The singular of a lower-case English or medical Latin noun; any other word as it is."""
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if not 3 < len(word) < _LONGEST_WORD or word[-1] not in "sie" or word in _NOT_PLURAL:
        return word
    for ending, replacement in _ENDINGS:
        if found := ending.search(word):
            return word[: found.start()] + found.expand(replacement)
    return word


@functools.lru_cache(maxsize=1 << 18)
def normalise(spelling: str) -> str:
    """The form under which all spellings of a word are equal."""
    word = without_plural_s(spelling)
    if not word.isascii():
        letters = (unicodedata.normalize("NFKD", letter) for letter in word)
        word = "".join(letter for letter in "".join(letters) if letter.isalnum())
    return singular(word.casefold().replace("'", "")) or spelling


def without_plural_s(spelling: str) -> str:
    """Drops a possessive, or the plural of an abbreviation (UTIs), and keeps the case."""
    if spelling.endswith(("'s", "'S")):
        return spelling[:-2]
    plural = len(spelling) > 2 and spelling[-1] == "s" and spelling[:-1].isupper()
    return spelling[:-1] if plural else spelling


def needs_capitals(abbreviation: str) -> bool:
    """Whether the lower-case form could be something else: true of ALL and MG, not of CHF."""
    word = abbreviation.lower()
    return len(word) < 3 or word in _SHORTHAND or _SYLLABLES.fullmatch(word) is not None
