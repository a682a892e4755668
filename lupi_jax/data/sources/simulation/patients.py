"""Simulated admissions: conditions drive the physiology, the care, the notes and the outcome."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

ROUTINE_DRUGS = ["Heparin", "Potassium Chloride", "Senna", "Famotidine", "Magnesium Sulfate"]
ROUTINE_LINES = [
    "The patient was monitored in the intensive care unit.",
    "Physical therapy was consulted.",
    "Diet was advanced as tolerated.",
    "Electrolytes were repleted daily.",
    "Seen by [**First Name (Titles) **] [**Last Name (Titles) **] at [**Hospital1 18**].",
]


@functools.cache
def clinic() -> dict[str, Any]:
    """The variables and conditions of clinic.toml."""
    return tomllib.loads(Path(__file__).with_name("clinic.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Admissions:
    """The hidden truth about some admissions.

    Attributes:
        has: Which conditions each has.
        shift: How far its conditions move each variable, in spreads.
        hours: The length of its ICU stay.
        died: Whether it ends in death.
    """

    has: Bool[np.ndarray, "admissions conditions"]
    shift: Float[np.ndarray, "admissions variables"]
    hours: Int[np.ndarray, " admissions"]
    died: Bool[np.ndarray, " admissions"]

    def conditions(self, admission: int) -> list[dict[str, Any]]:
        """The entries of clinic.toml for one admission."""
        return [clinic()["conditions"][index] for index in np.flatnonzero(self.has[admission])]


def draw_admissions(count: int, rng: np.random.Generator) -> Admissions:
    """Draws conditions, each with its own severity. Every admission has at least one."""
    conditions, variables = clinic()["conditions"], clinic()["variables"]
    codes = [condition["code"] for condition in conditions]
    share, luck = np.array([c["share"] for c in conditions]), rng.random((count, len(codes)))
    has = luck < share
    for index, condition in enumerate(conditions):
        if "after" in condition:
            primed = has[:, codes.index(condition["after"])]
            has[:, index] |= primed & (luck[:, index] < 5 * share[index])
    has[:, -1] |= ~has.any(axis=1)
    severity = has * rng.gamma(5, 0.2, has.shape)
    shifts = np.array([[c["shifts"].get(name, 0) for name in variables] for c in conditions])
    danger = severity @ [condition["risk"] for condition in conditions]
    hours = 12 + rng.lognormal(3.6 + 0.3 * danger, 0.6).clip(max=500).astype(int)
    return Admissions(has, severity @ shifts, hours, rng.logistic(size=count) < danger - 3.2)


def draw_values(
    admissions: Admissions, name: str, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " values"], Int[np.ndarray, " values"], Float[np.ndarray, " values"]]:
    """One variable's values, each with its admission and minute. Treatment eases the shifts."""
    usual, spread, every = clinic()["variables"][name]
    count = len(admissions.hours)
    admission = np.repeat(np.arange(count), rng.poisson(admissions.hours / every))
    hour = rng.uniform(-0.5, admissions.hours[admission])
    shift = admissions.shift[admission, list(clinic()["variables"]).index(name)]
    own, phase = rng.normal(size=count)[admission], rng.uniform(0, 7, count)[admission]
    drift = 0.5 * np.sin(hour / 4 + phase) + 0.6 * rng.normal(size=len(hour))
    value = usual + spread * (own + shift * (0.6 + 0.5 * np.exp(-hour / 30)) + drift)
    return admission, (60 * hour).astype(int), value


def draw_care(conditions: list[dict[str, Any]], kind: str, rng: np.random.Generator) -> list[str]:
    """An admission's drugs or procedures: most of those for its conditions, and a few others."""
    everything = clinic()["conditions"]
    usual = [name for condition in conditions for name in condition[kind] if rng.random() < 0.75]
    stray = everything[rng.integers(len(everything))][kind][:1] if rng.random() < 0.4 else []
    routine = [name for name in ROUTINE_DRUGS if kind == "drugs" and rng.random() < 0.5]
    return usual + stray + routine


def draw_note(conditions: list[dict[str, Any]], drugs: list[str], rng: np.random.Generator) -> str:
    """A discharge summary, with negated and family mentions and de-identification marks."""
    absent = [condition for condition in clinic()["conditions"] if condition not in conditions]
    denied, familial = (absent[index]["name"] for index in rng.integers(len(absent), size=2))
    findings = [text for c in conditions for text in c["findings"] if rng.random() < 0.8]
    course = [f"Treated for {c['name']}." for c in conditions if rng.random() < 0.85]
    course += [f"There was no evidence of {denied}."]
    course += [line for line in ROUTINE_LINES if rng.random() < 0.5]
    sections = {
        "History of Present Illness": " ".join(f"Noted to have {text}." for text in findings),
        "Family History": f"Mother with {familial}.",
        "Brief Hospital Course": "\n".join(course),
        "Discharge Medications": "\n".join(f"{n}. {drug}" for n, drug in enumerate(drugs, 1)),
        "Discharge Diagnosis": "\n".join(condition["name"] for condition in conditions),
    }
    body = "\n\n".join(f"{title}:\n{text}" for title, text in sections.items())
    return f'Admission Date: [**2150-1-1**]\n\n"SIMULATED" record\n\n{body}\n'
