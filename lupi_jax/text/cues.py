"""The words that negate, hedge, or speak of a relative, and those that end their reach.

Each cue has a role, written as one letter; `lupi_jax.text.scopes` is a grammar over those letters.
The longest cue wins, so "no change" can overrule "no". Auxiliary verbs are never part of a cue
that looks back, so that "is negative" cannot hide "negative for".
"""

import itertools
import re


def phrases(text: str) -> list[str]:
    """Expands a comma-separated list, in which (a|b) is a choice and [a] a literal (a)."""
    expanded = []
    for entry in text.split(","):
        choices = [part.split("|") for part in re.split(r"[()]", entry)]
        for parts in itertools.product(*choices):
            phrase = " ".join("".join(parts).split())
            expanded.append(phrase.replace("[", "(").replace("]", ")"))
    return [phrase for phrase in expanded if phrase]


_NOT = """
    (not|never|no longer|doesn't|didn't|don't|hasn't|haven't|hadn't|isn't|wasn't|aren't|weren't)
"""
_DO_NOT = "(not|doesn't|didn't|don't|cannot|can't|can not|couldn't|unable to|not able to)"
_SEEN = """
    (seen|noted|present|identified|found|observed|detected|appreciated|demonstrated|visualized
    |visualised|visible|evident|apparent|elicited|reported|heard|palpable|palpated|isolated
    |confirmed|suspected|likely|indicated|required|needed|performed|done|given|an issue)
"""
_NEGATIVE = "(negative|neg|ve|- ve|unremarkable|nonreactive|non reactive|unrevealing)"
_RELATIVE = """
    (mother|father|mom|mum|dad|parent|sister|brother|sibling|son|daughter|child|aunt|uncle|cousin
    |niece|nephew|grandmother|grandfather|grandma|grandpa|grandparent|grandson|granddaughter|wife
    |husband|spouse|partner|relative|family member|twin|roommate|mgm|mgf|pgm|pgf)
"""

CUES = {
    # Negates the list that follows.
    "N": f"""
        no, without, w/o, wo, deny, denying, neither, never (had|any), {_NEGATIVE} (for|of),
        free (of|from), clear of, (absence|lack|resolution) of, ruled out for, r/o'd for, neg. for,
        (culture|er|pr|coag) (negative|neg) for, (argue|argued|evidence) against, rather than,
        instead of, as opposed to,
        (low|little|very low) (|clinical) (suspicion|concern|probability|likelihood) (for|of|that),
        doubt, doubtful for, unlikely (to be|to have|to represent|that|due to|secondary to),
        (fail|failed) to (show|reveal|demonstrate|identify|detect|grow),
        nothing to (suggest|indicate), nothing (suggestive of|concerning for), none of, zero, nil,
        pertinent negatives (|include|are), {_NOT} (|been) {_SEEN} to (have|be), rules out,
        {_DO_NOT} (see|find|identify|detect|appreciate), {_NOT} (have|has|had|having|show|shown
        |showing|reveal|revealed|demonstrate|develop|developed|exhibit|exhibited|experience
        |experienced|experiencing|report|reporting|endorse|endorsed|endorsing|notice|noticed|note
        |describe|display|suggest|support|indicate|represent|require|requiring|need|grow|find|see
        |identify|detect|appreciate|recall|reflect|believe|think|suspect|any|complain of
        |complaining of|c/o|suffer from|suffered from|been having|been experiencing
        |been diagnosed with|diagnosed with|associated with|accompanied by|complicated by
        |consistent with|c/w|compatible with|suggestive of|indicative of|diagnostic of
        |concerning for|suspicious for|due to|secondary to|caused by|meet criteria for
        |meeting criteria for|been treated for|use|drink),
        {_NOT} (|be) (typical|characteristic) (for|of),
        {_NOT} (appear|seem|felt|thought|believed|known|found) to (be|have|represent)
    """,
    # Negates the list that follows or, with nothing after it, what came before.
    "D": f"denied, {_NOT} (|been|be) (|clearly|definitely|well|currently) {_SEEN}",
    # The same for one phrase.
    "E": f"""
        {_NEGATIVE}, absent, none, resolved, ruled out, r/o'd, excluded, unlikely, less likely,
        undetectable, [-], {_NOT} (recur|recurred), gone, disappeared, lacking
    """,
    # Negates the next few words.
    "V": f"{_NOT}, not (in|on), never been",
    "O": "non",
    "f": "free",
    # What follows is a condition, up to the main clause.
    "I": """
        if, unless, whether, in (case|the event) (of|that|),
        should (you|he|she|they|there|patient|the patient|pt|any|symptoms),
        (return|call|come back) (for|with any|in case of),
        (return|come back|go) to (|the) (ed|er|emergency room|emergency department) (for|with),
        return with, seek (|immediate|urgent|emergency) (|medical) (attention|care|help) for, (call
        |contact|notify) (|your|the|our) (doctor|md|physician|office|surgeon|provider|pcp) (for|with
        |of), return precautions, (warning|danger) signs, risks (include|included|including),
        (side effect|complication) (may|can) include, (warned|counseled|counselled) (about|of)
    """,
    # The list that follows is only looked for, feared or possible.
    "Y": f"""
        r/o, rule out, ruling out, to exclude,
        {_DO_NOT} (|completely|entirely|definitively) (exclude|rule out|r/o), (evaluate|evaluation
        |eval|assess|check|screen|screening|monitor|monitoring|monitored|watch|watching|observe|look
        |looking|look out|watch out|be alert|hold) (|closely|carefully) for,
        (risk|chance|possibility|likelihood|question) (of|for), risk factors for,
        to (prevent|avoid), prevention of, (prophylaxis|ppx|prophylactically) (for|against),
        (vaccinated|vaccine|vaccination|immunized) (for|against),
        differential (|diagnosis) (include|included|including|of|is|:), ddx (|include|is), (may
        |might|could|can) (have|develop|cause|experience|represent|reflect|indicate|lead to
        |result in), (may|might|could) (|also) be (due to|secondary to)
    """,
    # The same for one phrase.
    "y": """
        possible, possibly, questionable, query, potential, as needed for, prn, prn for, consider,
        (will|would|may|might) (need|require|consider)
    """,
    # The phrase before is only looked for, feared or possible.
    "B": f"""
        {_DO_NOT} (|be|been|yet|yet been) (|completely|entirely|definitively) (excluded|ruled out),
        (to|should|must|will) be (excluded|ruled out|considered), prophylaxis, ppx, prevention,
        precautions, vaccine, vaccination, shot, screening, risk,
        (is|are|remain) (|a|also) (possible|possibility), (in|on) the differential,
        (may|might|can|could) (occur|recur)
    """,
    "j": "should",
    "F": _RELATIVE,
    "G": """
        family (|medical|psychiatric) (history|hx|h/o), (fam|fam.) (hx|history), fhx, fh, fmh, fmhx,
        famhx, familial history
    """,
    "R": "(runs|run|ran|running) in (the|his|her|their|my) family, in (the|his|her) family",
    # Ends any scope.
    "T": """
        but, however, although, though, yet, except, whereas, nevertheless, nonetheless, aside from,
        apart from, other than, besides, save for, with the exception of, therefore, thus, hence,
        so, then, because, only, just, instead, still,
        (cause|source|etiology|reason|explanation|trigger) (of|for), to (explain|account for),
        personal history, not only, not just, (no|without) (|a) (doubt|question), not without,
        (no|without|incomplete|partial) (|complete) resolution of,
        (present|presented|presenting|admitted) (with|for|to), presents, p/w, admitted, returns
    """,
    # Ends a negation.
    "U": """
        which, who, whose, where, when, while, until, positive, pos, + ve, [+], yes, s/p,
        status post, now, presenting, (significant|notable|remarkable) for, c/o, leading to,
        resulting in, likely, probably, presumably, showing, revealing, please
    """,
    "S": "he, she, they, we, i, you, it, there, patient, pt, the patient",
    "c": """
        is, was, has been, had been, remain, remained, appear, appeared, seem, seemed, became,
        (|is|was) (felt|thought) to be, (came|come) back, (is|was|has) (now|since|also|still)
    """,
    "C": "are, were, have been, (are|were|have) (now|since|also|all|both)",
    "h": """
        has, have, had, died, passed away, deceased, diagnosed, suffer, suffered, developed
    """,
    # Other verbs that open a clause.
    "v": """
        does, do, did, will, would, can, may, must, continue, continued, persist, persisted, show,
        showed, reveal, revealed, demonstrated, started, treated, received, underwent, take, grew,
        require, required, present, develop, improved, worsened
    """,
    # A relative who does these things is a witness, not the subject.
    "r": """
        report, state, stated, say, said, endorse, endorsed, admit, complain, complained, describe,
        noticed, found, called, brought, think, thought, feel, believe, concerned, worried, aware,
        updated, informed, notified, visited, visiting, at (|the) bedside, agree, agreed, request,
        requested, proxy, hcp, witnessed, told, asked, discussed
    """,
    "s": """
        seen, noted, identified, observed, appreciated, detected, reported, evident, note,
        (are|were) present
    """,
    "t": "that",
    # After a comma, these open a new finding instead of continuing a negated list.
    "a": """
        mild, mildly, moderate, moderately, severe, small, large, trace, slight, minimal, some,
        stable, unchanged, persistent, ongoing, continuing, improving, normal, regular, good, clear,
        soft, known, chronic, bilateral, occasional, diffuse, scattered, a, an, the, his, her, their
    """,
    # A phrase after one of these is outside a negation: "no antibiotics for pneumonia".
    "p": """
        for, from, after, before, despite, since, during, following, on, at, by, per, about, via,
        into, response to, given, due to, secondary to, 2/2, related to, prior to, regarding,
        in (|the) setting of, (change|improvement|increase|decrease|worsening|progression|relief
        |control|reduction) (of|to), today, yesterday, overnight, twice, again, x, x1, x2, x3, x 2,
        x 3, so far, to date
    """,
    "i": "in",
    "W": "with, w/",
    "&": "and, &, as well as",
    "|": "or, nor, and/or",
    # Ties an observation to its meaning.
    "k": "(concerning|suspicious|worrisome) for, (consistent|compatible) with, c/w, suggestive of",
    # Words that need a continuation, so that a line end after them is a wrap.
    "g": """
        of, to, any, other, acute, focal, new, recent, prior, previous, significant, obvious, overt,
        definite, further, active, associated, frank, gross, left, right, such as, including, like,
        either, having, having had, (any|all) of the following, the following, h/o, s/s, e/o,
        (history|hx|h/o|evidence|sign|symptom|episode|complaint|report) of,
        (evidence|concern|suspicion|need|indication|criteria|test|testing|requirement|finding) for,
        (difficulty|trouble|problem|issue) (in|with), to (suggest|indicate|support),
        (at this time|at present) (of|for), more likely, (on|by|in) (|the) (ct|mri|cxr|exam
        |examination|imaging|x ray|echo|ultrasound|ekg|ecg) (of|for), dr., mr., mrs., vs., approx.,
        st., e.g., i.e., eg., incl.
    """,
    # Phrases that only look like cues.
    "w": f"""
        (gram|gm|coagulase|coag|culture|triple|rh|er|pr|her2|receptor|net|false|sero) (negative
        |neg), x ray, negative (pressure|inspiratory|balance|fluid balance),
        (nonspecific|non specific), {_NOT} (|yet|fully|completely|entirely) (resolved|gone|improved
        |improving|controlled|better|well controlled|negative|deny|sure|certain|clear|changed
        |responding|necessarily), (partially|nearly|mostly|almost|largely|incompletely) resolved,
        do not (resuscitate|intubate), not otherwise specified, not elsewhere classified,
        with (or|and) without, (without|w/o) (|iv|oral) contrast, without difficulty,
        (if|when|as) (needed|necessary|possible|tolerated|able|indicated), as if, even if, if not,
        as soon as possible, free (air|fluid|water|wall|flap|text), no (one|matter),
        (only|yet) (child|son|daughter), (as a|this|the|old|yo) child, (mother|father) of,
        return for (follow up|followup|recheck),
        (high|low|moderate|intermediate) risk (pregnancy|surgery), relative (to|risk),
        (dad|mom|mother|father|wife|husband|son|daughter) (present|is present|was present)
    """,
}
