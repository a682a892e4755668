"""Words that make no concept when phrases are mined."""

from lupi_jax.text.words import FUNCTION_WORDS, normalise, word_set

# Never part of a phrase: the narrative, paperwork and dosing that every note shares.
_NARRATIVE = """
    able according additional additionally address admission admit admitted advise advised ago agree
    agreed agreement answered appear appeared appointment appropriate approximately ask asked
    associated attending available became become began begin believe better bid birth brief bring
    brought call called came cap capsule caused cc change changed check checked cm come comment
    complain complained complaint complete completed concern concerned concerning consider considered
    consistent contact continue continued continuing currently daily date day demonstrate
    demonstrated denied deny describe described detail develop developed dictated discharge
    discharged discontinued discuss discussed discussion disp disposition dl doctor dose dr
    encouraged endorse endorsed evaluated evaluation evening evidence exam examination experience
    experienced experiencing explained father feel feeling felt female final finding first follow
    followed following followup found gentleman get getting give given go going got history hour hr
    hx id identified illness impression include included including indicated information initial
    initially initiate initiated instructed instruction job keep kg known lady last later like likely
    made make male man mcg md medical meq mg minute ml mm mmhg mon month morning mother mr mrs ms
    name need needed next night note noted notice noticed number obtain obtained office old order
    ordered overnight page past patient performed pertinent phone placed plan pleasant please pm po
    possible prescribe prescribed prescription present presentation presented presenting previous
    previously prior prn provide provided pt qam qd qhs qid qpm question reasoning receive received
    receiving recent recently recommend recommendation recommended refer referred refill regarding
    related remain remained report reported required requiring result return returned reveal revealed
    review reviewed said say schedule scheduled see seen sent service sex show showed showing shown
    sig signed significant start started starting state stated subsequently suggest tab tablet take
    taken taking tell think thought tid time today told tomorrow transferred treated tried try twice
    understand understood underwent unit unremarkable used using visit want week went woman year
    yesterday yo
    january february march april june july august september october november december monday tuesday
    wednesday thursday friday saturday sunday wife husband son daughter sister brother
    absent negative positive resolved ruled rule resolve
    add added assess assessed based bit couple determine diagnosed discontinue evaluate heard help
    helped helpful importance important little look looked lot perform pretty proceed regard
    reviewing saw seem seemed took treat trying utilize constitutional hpi pmh ros
"""
# Part of a longer phrase at most: "acute" says nothing, and "acute kidney injury" does.
_VAGUE = """
    activity acute additional anterior area assessment baseline bilateral bilaterally blood body care
    chief chronic clear clinic clinical condition control count course current decrease decreased
    diagnosis disease disorder distal effort elevated episode factor family full function general
    good grade gross grossly high home hospital improve improved improvement improving increase
    increased intact issue lab large lateral left level long low lower major management medial
    medication mid mild mildly minimal moderate multiple new non normal overall physical point poor
    post posterior pre primary problem procedure proximal range rate regular right room secondary
    setting severe short side sided sign site size slight slightly small social stable status study
    symptom system term test testing therapy total treatment type unchanged upper use value work
    worse worsening
    abnormal active age amount aspect base cause degree effect end equal great limit limited monitor
    monitoring nature occasional onset option outside period physician place position potential
    regimen repeat risk routine second soft stage stop support syndrome trace unable view
"""
NARRATIVE = FUNCTION_WORDS | frozenset(map(normalise, word_set(_NARRATIVE)))
VAGUE = frozenset(map(normalise, word_set(_VAGUE)))
# May stand inside a phrase, but not at either end: "shortness of breath".
LINKS = word_set("of")
# The capitalised words after one of these are a person's name.
TITLES = word_set("dr drs doctor mr mrs ms miss prof attending name signed by provider pcp nurse")
