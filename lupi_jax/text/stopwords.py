"""Words that make no concept when phrases are mined."""

from lupi_jax.text.words import FUNCTION_WORDS, normalise, word_set

# Never part of a phrase: the narrative, paperwork and dosing that every note shares.
_NARRATIVE = """
    able absent according add added additional additionally address admission admit admitted advise
    advised ago agree agreed agreement answered appear appeared appointment appropriate
    approximately april ask asked assess assessed associated attending august available based became
    become began begin believe better bid birth bit brief bring brother brought call called came cap
    capsule caused cc change changed check checked cm come comment complain complained complaint
    complete completed concern concerned concerning consider considered consistent constitutional
    contact continue continued continuing couple currently daily date daughter day december
    demonstrate demonstrated denied deny describe described detail determine develop developed
    diagnosed dictated discharge discharged discontinue discontinued discuss discussed discussion
    disp disposition dl dob doctor dose dr encouraged endorse endorsed evaluate evaluated evaluation
    evening evidence exam examination experience experienced experiencing explained father february
    feel feeling felt female final finding first follow followed following followup found friday
    gentleman get getting give given go going got heard help helped helpful history hour hpi hr
    husband hx id identified illness importance important impression include included including
    indicated information initial initially initiate initiated instructed instruction january job
    july june keep kg known lady last later like likely little look looked lot made make male man
    march mcg md medical meq mg minute ml mm mmhg mon monday month morning mother mr mrn mrs ms name
    need needed next night note noted notice noticed november number obtain obtained october office
    old order ordered overnight page past patient perform performed pertinent phone placed plan
    pleasant please pm pmh po possible prescribe prescribed prescription present presentation
    presented presenting pretty previous previously prior prn proceed provide provided pt qam qd qhs
    qid qpm question reasoning receive received receiving recent recently recommend recommendation
    recommended refer referred refill regard regarding related remain remained report reported
    required requiring resolve resolved result return returned reveal revealed review reviewed
    reviewing ros rule ruled said saturday saw say schedule scheduled see seem seemed seen sent
    september service sex show showed showing shown sig signed significant sister son ssn start
    started starting state stated subsequently suggest sunday tab tablet take taken taking tell
    think thought thursday tid time today told tomorrow took transferred treat treated tried try
    trying tuesday twice understand understood underwent unit unremarkable used using utilize visit
    want wednesday week went wife woman year yesterday yo
"""
# Part of a longer phrase at most: "acute" says nothing, and "acute kidney injury" does.
_VAGUE = """
    abnormal active activity acute additional age amount anterior area aspect assessment base
    baseline bilateral bilaterally blood body care cause chief chronic clear clinic clinical
    condition control count course current decrease decreased degree diagnosis disease disorder
    distal effect effort elevated end episode equal factor family full function general good grade
    great gross grossly high home hospital improve improved improvement improving increase increased
    intact issue lab large lateral left level limit limited long low lower major management medial
    medication mid mild mildly minimal moderate monitor monitoring multiple nature negative new non
    normal occasional onset option outside overall period physical physician place point poor
    position positive post posterior potential pre primary problem procedure proximal range rate
    regimen regular repeat right risk room routine second secondary setting severe short side sided
    sign site size slight slightly small social soft stable stage status stop study support symptom
    syndrome system term test testing therapy total trace treatment type unable unchanged upper use
    value view work worse worsening
"""
NARRATIVE = FUNCTION_WORDS | frozenset(map(normalise, word_set(_NARRATIVE)))
VAGUE = frozenset(map(normalise, word_set(_VAGUE)))
# May stand inside a phrase, but not at either end: "shortness of breath".
LINKS = word_set("of")
# The capitalised words after one of these are a person's name.
TITLES = word_set("dr drs doctor mr mrs ms miss prof attending name signed by provider pcp nurse")
