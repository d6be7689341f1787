"""The dashboard in real JupyterLab, in Chromium."""

import json
import re

import pytest

import lab

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(not lab.CHROMIUM, reason="needs Chromium on PATH")

VIEWS = {
    "Stalls": [".wb-why", ".wb-next", ".wb-stalls"],
    "Roofline and limits": [".wb-roofline", ".wb-limits"],
    "Energy": [".wb-energy", ".wb-pareto"],
    "Timeline": [".wb-timeline"],
    "Source": [".wb-source"],
    "Changes": [".wb-comparison"],
    "Card": [".wb-figures"],
}
DASHBOARD = "import workbench as wb\nstudy = wb.Study('softmax').recorded()\nstudy.dashboard()"


def choose(page, *versions, menu="Version"):
    """In the last dashboard, without a pause. Then waits for the answer."""
    board = page.locator(".wb-live").last
    for version in versions:
        board.get_by_label(menu).select_option(version)
    expect(board.locator(f".wb-chosen[data-version='{versions[-1]}']")).to_be_visible()
    expect(page.locator(".wb-asking")).to_have_count(0)


def show(page, tab):
    """Open a tab, and wait until its figures are drawn."""
    page.get_by_role("tab", name=tab, exact=True).click()
    page.evaluate("async () => { for (let n = 0; n < 4; n++) await new Promise(requestAnimationFrame) }")


def test_the_three_answers_fit_a_laptop_and_every_view_follows_both_choices(tmp_path):
    with lab.opened(tmp_path, [DASHBOARD]) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.set_viewport_size({"width": 1366, "height": 768})
        lab.command(page, "notebook:run-all-cells")
        board = page.locator(".wb-live")
        expect(board.locator(".wb-stalls .point").first).to_be_visible()
        expect(page.locator(".wb-saved")).to_be_hidden()
        choose(page, "thread-per-row", menu="Against")
        choose(page, "row-in-registers")

        def looks():
            found, marks = {}, "view => [...view.querySelectorAll('.point, .point path, text')].map(e => e.outerHTML)"
            for tab, views in VIEWS.items():
                show(page, tab)
                found |= {e: (board.locator(e).inner_text(), board.locator(e).evaluate(marks)) for e in views}
            return found

        before = looks()
        choose(page, "block-per-row")
        assert [view for view, look in looks().items() if look == before[view]] == []
        expect(board.get_by_label("Against")).to_have_value("thread-per-row")
        expect(board.locator(".wb-figures")).to_contain_text("Against thread-per-row")
        answers = {".wb-best": "one-read is your", ".wb-why": "more warps", ".wb-next": "Read each value once"}
        for view, words in answers.items():
            expect(board.locator(view)).to_contain_text(words)
            expect(board.locator(view)).to_be_in_viewport(ratio=1)
        expect(board.locator("[data-press]")).to_have_count(0)
        board.get_by_role("button", name="Hottest line").click()
        expect(board.locator(".wb-found")).to_contain_text("y[col] = expf")
        expect(board.locator(".wb-found")).to_be_in_viewport()

        board.evaluate("board => board.scrollIntoView()")
        for tab in ("Stalls", "Roofline and limits", "Energy", "Timeline"):
            show(page, tab)
            expect(board.locator(".wb-panel:not([hidden]) .legend")).to_be_in_viewport(ratio=0.99)

        show(page, "Roofline and limits")
        roofline, reach = board.locator(".wb-roofline"), "plot => plot._fullLayout.xaxis.range"
        whole, box = roofline.evaluate(reach), roofline.locator(".nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 20, box["y"] + 10)
        page.mouse.down()
        page.mouse.move(box["x"] + 300, box["y"] + 150, steps=4)
        page.mouse.up()
        show(page, "Roofline and limits")
        zoomed = roofline.evaluate(reach)
        choose(page, "PyTorch", menu="Against")
        expect(roofline.locator("[style*=bold]", has_text="PyTorch")).to_have_count(1)
        assert roofline.evaluate(reach) == zoomed != whole

        show(page, "Timeline")
        board.locator(".wb-timeline .point").first.click(force=True)
        expect(board.get_by_label("Version")).to_have_value("thread-per-row")
        board.locator("[data-version=tree]").click(modifiers=["Shift"])
        expect(board.get_by_label("Against")).to_have_value("tree")
        lab.command(page, "apputils:change-theme", theme="JupyterLab Dark")
        lab.photograph(page, "dashboard-dark")
        assert not errors


@pytest.mark.slow
def test_what_was_shown_outlasts_a_restart_no_kernel_and_an_export(tmp_path):
    def expect_the_last_state(page):
        saved = page.locator(".wb-saved")
        expect(saved.locator(".wb-why")).to_be_visible()
        expect(saved).to_contain_text("Run its cell")
        expect(saved.locator(".wb-why")).to_contain_text("faster than thread-per-row")
        assert saved.locator("img").count() == 7 and page.locator(".wb-live").count() == 0
        page.wait_for_function("[...document.querySelectorAll('.wb-saved img')].every(image => image.naturalWidth)")
        assert not re.search("model not found|Loading widget", page.locator("body").inner_text())

    with lab.opened(tmp_path, [DASHBOARD, "study.roofline()"]) as page:
        lab.command(page, "notebook:run-all-cells")
        choose(page, "thread-per-row")
        expect(page.locator(".wb-saved .wb-next")).to_contain_text("thread-per-row")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect_the_last_state(page)
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        page.reload()
        page.wait_for_function(lab.IS_IDLE, timeout=90_000)
        expect_the_last_state(page)

        page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        page.evaluate("jupyterapp.shell.closeAll()")
        expect(page.locator(".wb-saved")).to_have_count(0)
        lab.command(page, "docmanager:open", path="cells.ipynb", kernelPreference={"shouldStart": False})
        expect_the_last_state(page)
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")  # An older JupyterLab starts one.
        page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.hasNoKernel")
        expect_the_last_state(page)

        # This is the address behind File > Save and Export Notebook As > HTML, where the server runs nbconvert.
        exported = page.request.get(page.url.partition("/lab")[0] + "/nbconvert/html/cells.ipynb?token=test").text()
        reader = page.context.browser.new_context(java_script_enabled=False, offline=True).new_page()
        reader.set_content(exported)
        expect(reader.locator(".wb-saved .wb-why")).to_be_visible()
        assert reader.locator("img[src^='data:image/svg']").count() == 7 + 1
    notebook = tmp_path / "cells.ipynb"
    assert notebook.stat().st_size < 300_000 and "widgets" not in json.loads(notebook.read_text())["metadata"]


@pytest.mark.slow
def test_a_second_dashboard_is_drawn_too_and_both_outlast_a_reload_and_a_shutdown(tmp_path):
    with lab.opened(tmp_path, [DASHBOARD] * 2) as page:
        lab.command(page, "notebook:run-all-cells")
        expect(page.locator(".wb-stalls:has(.point)")).to_have_count(2)
        choose(page, "thread-per-row", "row-in-registers", "block-per-row")
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        page.reload()
        expect(page.locator(".wb-stalls:has(.point)")).to_have_count(2)
        choose(page, "thread-per-row")
        # The kernel freezes first, so that it ends with the dashboards' last questions unanswered.
        freeze = "code => { jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code}) }"
        page.evaluate(freeze, "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)")
        page.wait_for_timeout(3000)
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        expect(page.locator(".wb-live")).to_have_count(0)
        expect(page.locator(".wb-saved").last).to_be_visible()
