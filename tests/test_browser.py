"""The card in real JupyterLab, in Chromium. Set WORKBENCH_SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

from sources import module, softmax_cell_with

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")

MARKUP = "<img src=x onerror=window.injected=1> $a$"
CELLS = [
    "import workbench as wb\nstudy = wb.Study('softmax', {'rows': 64})",
    "%%cuda typo\n" + softmax_cell_with("y[0] = missing;"),
    "%%cuda compiled\n" + softmax_cell_with("int unused;"),
    f"%%candidate '{MARKUP}'\n" + module(f"print({MARKUP!r})\nreturn x.softmax(1)"),
    "%%candidate wrong\n" + module("return x.abs().softmax(1)"),
    "%%candidate endless\n" + module("while True: pass"),
]


@pytest.fixture
def lab(tmp_path):
    nbformat.write(
        nbformat.v4.new_notebook(
            cells=list(map(nbformat.v4.new_code_cell, CELLS)),
            metadata={"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        ),
        tmp_path / "cards.ipynb",
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--port={port}", "--ip=127.0.0.1", "--IdentityProvider.token=test", "--no-browser", "--allow-root"]
    options += ["--expose-app-in-browser", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    private = {name: str(tmp_path / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=os.environ | private
    ) as server:
        try:
            while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/lab/tree/cards.ipynb?token=test"
        finally:
            server.terminate()


def command(page, name, **arguments):
    page.evaluate("([name, args]) => { window.jupyterapp.commands.execute(name, args) }", [name, arguments])


def photograph(page, name):
    if folder := os.environ.get("WORKBENCH_SCREENSHOTS"):
        page.wait_for_timeout(2000)
        page.screenshot(path=Path(folder) / f"{name}.png")


def test_cards_progress_and_the_stop_button(lab):
    sync_api.expect.set_options(timeout=90_000)
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1300, "height": 2300})
        page.goto(lab)
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext"
        page.wait_for_function(f"{session}?.isReady && {session}.kernelDisplayStatus == 'idle'", timeout=90_000)
        command(page, "notebook:run-all-cells")
        cards = page.locator(".wb-card")
        sync_api.expect(cards.nth(4)).to_contain_text("Checking")
        sync_api.expect(cards.nth(0)).to_contain_text("Error on line 4")
        sync_api.expect(cards.nth(1)).to_contain_text("Registers")
        sync_api.expect(cards.nth(3)).to_contain_text("incorrect")
        cards.nth(3).get_by_text("Details").click()
        photograph(page, "light")
        assert cards.nth(2).inner_text().count(MARKUP) == 2 and page.evaluate("window.injected") is None
        command(page, "apputils:change-theme", theme="JupyterLab Dark")
        photograph(page, "dark")
        command(page, "notebook:interrupt-kernel")
        sync_api.expect(page.get_by_text("KeyboardInterrupt").first).to_be_visible()
        sync_api.expect(cards).to_have_count(4)
