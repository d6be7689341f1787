// Fills the dashboard's frame with the views and figures that Python sends, and reports the user's choices to it.
// plotly.js comes in a message, not as the widget's state, so that its 5 MB are never saved into a notebook.

const POLL_MS = 1500;
const POLLS_BETWEEN_CHECKS = 4;

// With this, Chromium compiles the whole library on another thread, and the page goes on answering.
const COMPILE_HINT = "//# allFunctionsCalledOnLoad\n";

async function evaluated(code) {
  const url = URL.createObjectURL(new Blob([COMPILE_HINT, code], { type: "text/javascript" }));
  await import(url);
  URL.revokeObjectURL(url);
  return window.Plotly;
}

let arrive;
const loaded = window.workbenchPlotly ?? new Promise((resolve) => (arrive = resolve));
const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

function initialize({ model }) {
  model.on("msg:custom", (_, [code]) => arrive?.((window.workbenchPlotly ??= evaluated(code))));
}

function render({ model, el }) {
  // The next output is the saved copy of this dashboard. It is hidden for as long as this one is alive.
  const saved = `.${model.get("_key")}`;
  el.innerHTML = `${model.get("_frame")}<style>${saved}, .jp-OutputArea-child:has(${saved}) { display: none !important; }</style>`;
  const board = el.querySelector(".wb-live");
  const all = (selector) => [...board.querySelectorAll(selector)];
  const written = new Map(); // what each view and figure shows now
  let state, tab;
  if (window.workbenchPlotly) arrive?.(window.workbenchPlotly);
  else model.send({ wants: "library" }); // the page was reloaded

  // The views are dimmed until Python has answered, so a menu never stands over another version's numbers.
  function ask(message) {
    board.classList.add("wb-asking");
    send(message);
  }

  function send(message) {
    try {
      model.send(message);
    } catch {
      close(); // the kernel has been shut down, so the saved copy takes over
    }
  }

  function fill() {
    state = JSON.parse(model.get("_state"));
    board.classList.remove("wb-asking");
    for (const view of all("[data-view]")) {
      const html = state.views[view.dataset.view] ?? "";
      if (written.get(view) !== html) view.innerHTML = html;
      written.set(view, html);
    }
    for (const menu of all("select")) {
      const { options, value } = state.menus[menu.name];
      menu.replaceChildren(...options.map((name) => new Option(name || "nothing", name)));
      menu.value = value;
    }
    board.querySelector("[name=shares]").checked = state.shares;
    reveal(all(".wb-ranking tr").find((row) => row.dataset.version === state.menus.version.value), ".wb-ranking");
    open(tab ?? state.tab);
  }

  function open(name) {
    tab = name;
    for (const button of all("[data-tab]")) button.setAttribute("aria-selected", button.dataset.tab === name);
    for (const panel of all("[data-panel]")) panel.hidden = panel.dataset.panel !== name;
    draw();
  }

  // This scrolls only the list that holds the element. scrollIntoView would move the notebook too.
  function reveal(element, list) {
    const box = element?.closest(list);
    if (box) box.scrollTop = element.offsetTop - box.clientHeight / 2;
  }

  async function draw() {
    const [Plotly] = await Promise.all([loaded, painted()]); // the text need not wait for the figures
    for (const panel of all("[data-kind]")) {
      const figure = state.figures[panel.dataset.kind];
      panel.hidden = !figure;
      const wanted = JSON.stringify([figure, panel.offsetWidth]);
      if (!panel.offsetWidth || written.get(panel) === wanted) continue;
      written.set(panel, wanted);
      const isNew = !panel.data;
      const { data, layout } = structuredClone(figure); // plotly writes the zoom into what it is given
      panel.style.height = `${layout.height}px`;
      // plotly keeps the user's zoom while uirevision stays the same.
      const uirevision = layout.xaxis.title?.text || "kept";
      Plotly.react(panel, data, { ...layout, width: panel.offsetWidth, uirevision }, { displayModeBar: false });
      if (isNew) panel.on("plotly_click", ({ points, event }) => choose(points[0].customdata, event));
    }
  }

  function choose(name, event) {
    if (name) ask({ menu: event.shiftKey ? "against" : "version", value: name });
  }

  board.addEventListener("change", ({ target }) => {
    ask(target.name === "shares" ? { shares: target.checked } : { menu: target.name, value: target.value });
  });
  board.addEventListener("click", (event) => {
    const { version, line, press, tab: named } = event.target.closest("tr, button")?.dataset ?? {};
    choose(version, event);
    if (press) ask({ press });
    if (named || line) {
      open(named ?? "Source");
      send({ tab });
    }
    if (line) {
      for (const row of all("[data-place]")) row.classList.toggle("wb-found", row.dataset.place === line);
      reveal(board.querySelector(".wb-found"), ".wb-source");
    }
  });

  const sizes = new ResizeObserver(draw);
  sizes.observe(el);
  model.on("change:_state", fill);
  fill();

  // Other processes can add runs too. One question at a time, or they would pile up behind a long cell.
  // Only sending reveals that the kernel is gone, so a long wait is broken by an empty message now and then.
  let asked = null;
  let waited = 0;
  const poll = setInterval(() => {
    if (!el.isConnected) return;
    if (asked !== model.get("_answers")) {
      asked = model.get("_answers");
      send({ wants: "news" });
    } else if (++waited % POLLS_BETWEEN_CHECKS === 0) {
      send({});
    }
  }, POLL_MS);

  function close() {
    clearInterval(poll);
    sizes.disconnect();
    model.off("change:_state", fill);
    loaded.then((Plotly) => all("[data-kind]").forEach((panel) => Plotly.purge(panel)));
    el.replaceChildren();
  }
  model.on("comm_live_update", close); // the kernel has restarted, so the saved copy takes over
  return close;
}

export default { initialize, render };
