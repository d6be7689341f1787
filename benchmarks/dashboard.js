// The page's side of dashboard.py.

const frame = () => new Promise(requestAnimationFrame);
const runCell = () => void jupyterapp.commands.execute("notebook:run-cell-and-select-next");
const has = (selector, text = "") => document.querySelector(selector)?.textContent.includes(text);

// The seconds from the action until each condition holds, and that frame is painted.
function timed(action, ...conditions) {
  const started = performance.now();
  action();
  return Promise.all(
    conditions.map(async (holds) => {
      do await frame(); while (!holds());
      await frame();
      return (performance.now() - started) / 1000;
    }),
  );
}

async function openStudy(isIdle) {
  while (!isIdle()) await frame();
  runCell();
}

function openDashboard() {
  return timed(runCell, () => has(".wb-name"), () => has(".wb-source") && has(".wb-pareto .point"));
}

function choose(name) {
  const menu = document.querySelector(".wb-dashboard select");
  menu.value = name;
  return timed(
    () => menu.dispatchEvent(new Event("change", { bubbles: true })),
    () => has(".wb-name", name),
    () => [".wb-name", ".wb-source", ".wb-pareto"].every((view) => has(view, name)),
  );
}

function drawPlainFigures() {
  return timed(runCell, () => has(".jp-OutputArea-child:nth-child(5) .point"));
}
