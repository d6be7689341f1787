"""The dashboard in JupyterLab with 200 versions: the time to open it, and to answer a click. Needs Chromium.

The versions are copies of the tour's recording, each with its counters and energy. The peer is the same five figures
as plotly's own outputs, which have to be drawn anew to show another version.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import workbench as wb
from workbench.evidence import Supplement
from workbench.records import now

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import lab

VERSIONS = 200
CELLS = [
    "import workbench as wb; study = wb.Study('softmax')",
    "study.dashboard()",
    "display(study.timeline(), study.roofline('v9'), study.stalls(), study.energy(), study.energy(pareto=True))",
]

# Until the card, the source and the last figure name the version, and that frame is painted.
CLICK = """async (name) => {
  const started = performance.now(), menu = document.querySelector('.wb-dashboard select');
  menu.value = name;
  menu.dispatchEvent(new Event('change', {bubbles: true}));
  const shows = (view) => document.querySelector(view).textContent.includes(name);
  do await new Promise(requestAnimationFrame); while (!['.wb-name', '.wb-source', '.wb-pareto'].every(shows));
  await new Promise(requestAnimationFrame);
  return (performance.now() - started) / 1000;
}"""


def fill(results: Path) -> None:
    study = wb.Study("softmax", results=results)
    originals = [run for run in study.recorded() if run._evidence.energy]  # a click waits for the energy figure too
    for number in range(VERSIONS):
        run, name = originals[number % len(originals)], f"v{number}"
        record = replace(run._record, created=now(), candidate=replace(run._record.candidate, name=name))
        study._history.store.save(record)
        study._history.store.supplement(name, Supplement(now(), record.created, run._evidence))


def shown_s(page, selector: str) -> float:
    started = time.perf_counter()
    lab.command(page, "notebook:run-cell-and-select-next")
    page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector, timeout=60_000)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder, "results"))
        with lab.opened(Path(folder), CELLS, width=1920, height=1080) as page:
            lab.command(page, "notebook:run-cell-and-select-next")
            time.sleep(10)  # the worker that the study has started is importing PyTorch
            print(f"Reading the store and opening the dashboard: {shown_s(page, '.wb-pareto .point'):.2f} s")
            time.sleep(2)
            clicks_s = [page.evaluate(CLICK, f"v{number}") for number in range(100, 190, 10)]
            print(f"A click: median {statistics.median(clicks_s):.2f} s, at most {max(clicks_s):.2f}")
            lab.photograph(page, "many-versions")
            print(f"Five plain figures: {shown_s(page, '.jp-OutputArea-child:nth-child(5) .point'):.2f} s")


if __name__ == "__main__":
    main()
