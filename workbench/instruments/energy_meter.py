"""The instrument that measures the energy of one call, by calling a version over and over."""

from dataclasses import replace

from ..data.evidence import Energy, Evidence
from ..data.jobs import ENERGY_ROUNDS, ENERGY_S
from ..sites.interface import Site
from .testbed import Instrument, Readings, Report, Subject, Unavailable

MOST_S = 60


def instrument(seconds: float = ENERGY_S) -> Instrument:
    """Return the instrument that calls each version for this many seconds."""
    if not isinstance(seconds, int | float) or not 0 < seconds <= MOST_S:
        raise ValueError(f"seconds must be above 0 and at most {MOST_S}, not {seconds!r}.")

    def measure(site: Site, subjects: list[Subject], report: Report) -> Readings:
        idle_w = None  # The first job measures the idle power, and the others are told it.
        for number, subject in enumerate(subjects):
            report(f"Measuring the energy of {subject.name}", number / len(subjects))
            timed = tuple(build.product for build in subject.record.builds) if subject.record else ()
            job = replace(subject.job, task="energy", energy_s=seconds, idle_w=idle_w, preferred=timed)
            job = replace(job, timeout_s=job.timeout_s + ENERGY_ROUNDS * seconds)
            record = site.run(job, collected=(collected := list[object]()))
            if energy := next((part for part in collected if isinstance(part, Energy)), None):
                idle_w = energy.idle_w
                yield subject, Evidence(energy=energy)
                yield from (f"{subject.name}: {note}" for note in record.notes)
            elif record.verdict.cause == "no_energy_counter":
                raise Unavailable(record.verdict.reason)
            else:
                yield f"{subject.name} was not measured. {record.verdict.reason}"

    return Instrument("Joules", lambda evidence: evidence.energy, measure)
