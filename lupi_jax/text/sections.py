"""Headings of note sections. Case and plurals do not matter."""

from lupi_jax.text.cues import phrases

DIAGNOSIS_HEADINGS = phrases("""
    (discharge|final|primary|secondary|principal|principle|final discharge|primary discharge
    |secondary discharge|principal discharge|other|additional|associated|d/c) (diagnosis|dx),
    diagnosis (at|on|upon) discharge, diagnosis, (primary|secondary) diagnosis (at|on) discharge,
    (discharge|final|primary|secondary) diagnosis [es], (discharge|final) diagnosis/es,
    discharge problem list, cause of death
""")
# These divide a section, and so do not end one.
SUBHEADINGS = phrases("""
    primary, secondary, principal, acute, chronic, active, other, maternal, paternal,
    (primary|secondary|acute|chronic|active|inactive|other) (issue|problem|condition)
""")
HEADINGS = phrases("""
    addendum, allergies, assessment, assessment (and|&|/) plan, a/p, attending, chief complaint, cc,
    (|brief|summary of) hospital course, hospital course by (system|problem), code status,
    complications, condition, condition (at|on|upon) discharge, consults, course, diet, activity,
    discharge (condition|status|disposition|instructions|medications|meds|plan|exam|labs|date),
    disposition, dispo, exam, examination, findings, (followup|follow up|follow up care),
    (followup|follow up) (instructions|plan|appointments), history, history of (|the) present
    illness, hpi, imaging, impression, impression and plan, indication, instructions,
    interval history, labs, laboratory (data|results|studies), major surgical or invasive procedure,
    (|current|home|admission|outpatient) (medications|meds), medications (on|at) (admission
    |discharge), microbiology, objective, (|past) (medical|surgical|psychiatric) history, pmh, pmhx,
    psh, pshx, pe, (|admission|discharge) physical (exam|examination), (|pertinent) results, plan,
    problem list, procedures, recommendations, review of systems, ros, service, social history, sh,
    shx, social hx, subjective, transitional issues, vitals, vital signs, vs
""")
