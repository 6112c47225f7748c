"""The page, in Chromium."""

from dataclasses import replace

import numpy as np
import pytest

from plumb_cli.report.page import report_page
from plumb_common.quantity import GI
from tests.support.browser import chromium
from tests.support.reporting import NOW, Scene

MARKUP = "</script><!--<img src=x onerror=alert(1)>"
NAMES = "#rows th button"
MANY = 2000


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    scene = Scene()
    scene.add("large", requests="8/8Gi")
    scene.add("tight", requests="1/1Gi", limits="/1Gi")
    scene.add(MARKUP, requests="4/2Gi")
    scene.add("web", requests="2/2Gi", pods=1)

    def with_a_gap(times):
        return np.where(abs(times - NOW + 3e5) < 3e4, np.nan, 500 + 100 * np.sin(times)), GI

    report = scene.report(past=with_a_gap)
    web = next(finding for finding in report.findings if finding.subject.ref.name == "web")
    copies = [
        replace(web, subject=replace(web.subject, ref=ref))
        for ref in (web.subject.ref._replace(namespace="crowd", name=f"n{n}") for n in range(MANY))
    ]
    report = replace(report, findings=[*copies, *report.findings], warnings=[MARKUP])
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(report_page(report), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
async def browser(tmp_path_factory):
    async with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
async def tab(browser, page):
    await browser.open(page)
    yield browser
    assert (browser.errors, browser.requests) == ([], [page.as_uri()])


async def choose(tab, select, value):
    await tab.evaluate(
        f"{{ const select = document.querySelector({select!r}); select.value = {value!r};"
        "select.dispatchEvent(new Event('input', {bubbles: true})) }"
    )


async def test_names_stay_text_and_thousands_of_rows_come_a_page_at_a_time(tab):
    assert (await tab.texts(NAMES))[:2] == ["large", MARKUP]
    assert await tab.texts("#caveats li") == [f"Warning: {MARKUP}"]
    assert await tab.texts("img") == []
    assert await tab.texts("#count") == ["100 of 2,004 containers"]
    await tab.type("#more", "\r")
    assert len(set(await tab.texts(NAMES))) == 200


async def test_filters_reach_every_row_and_the_totals_follow(tab):
    await choose(tab, "#show", "risk")
    assert await tab.texts(NAMES) == ["tight"]
    assert await tab.texts(".line td:last-child") == ["OOM · uses 100% of its memory limit of 1Gi"]
    await choose(tab, "#show", "all")
    await tab.type("#search", "N1999")
    assert await tab.texts(NAMES) == ["n1999"]
    assert (await tab.texts("#cards dd"))[0] == "$50" + "2 cores · 2 GiB"
    await choose(tab, "#namespace", "shop")
    assert await tab.texts("#count") == ["No container matches"]


async def test_sorting_and_plots_work_from_the_keyboard(tab):
    await tab.type("[data-sort=name]", "\r\r")
    assert (await tab.texts(NAMES))[:3] == ["web", "tight", "n999"]
    assert await tab.texts("[aria-sort=descending]") == ["Workload"]

    await tab.type(NAMES, "\r")
    assert await tab.texts("[aria-expanded=true]") == ["web"]
    drawn = await tab.evaluate(
        """['usage', 'recommended', 'request'].map(name => {
            const path = document.querySelector(`.detail [role=img] .${name}`);
            return [path.getBBox().y, path.getAttribute('d').split('M').length - 1];
        })"""
    )
    heights, pieces = zip(*drawn, strict=True)
    assert heights[0] > heights[1] > heights[2]
    assert pieces == (2, 1, 1)
    await tab.type(NAMES, "\r")
    assert await tab.texts(".detail") == []


def luminance(colour):
    channels = np.array(list(bytes.fromhex(colour.removeprefix("#")))) / 255
    linear = np.where(channels < 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ (0.2126, 0.7152, 0.0722)


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_text_has_contrast_and_a_phone_does_not_scroll_sideways(browser, page, scheme):
    await browser.open(page, scheme=scheme, width=400)
    colours = await browser.evaluate(
        "['ground', 'card', 'ink', 'muted', 'good', 'warn', 'bad'].map("
        "name => getComputedStyle(document.body).getPropertyValue('--' + name))"
    )
    light = np.array([luminance(colour) for colour in colours]) + 0.05
    ratios = light[:2, None] / light[2:]
    assert (ratios if scheme == "light" else 1 / ratios).min() >= 4.5
    assert await browser.evaluate("document.documentElement.scrollWidth") <= 400
