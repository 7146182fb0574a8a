"""The report in a real browser, on a phone and on a desk, with file names of 70 characters."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from evaluation.browser import Browser

import vecsearch
from vecsearch.cli.main import main

MODELS = [f"{'glove_wikipedia_gigaword_' * 3:.68}_{n}" for n in range(3)]
BATS, OWN = "b" * 70, "<i>own.txt"
HOSTILE = "</script><img/src=x/onerror=document.title=1>"
RELATIONS = {
    "forms/plain": [(f"s{n}", f"t{n}") for n in range(22)],
    "forms/jobs": [("bake", "baker"), ("teach", "teacher"), ("sing", "singer")],
    "kinds/animals": [
        ("dog", "pug"),
        ("cat", "tabby"),
        ("horse", "pony/mare/foal/colt/nag/hack/stallion/zebra"),
    ],
}
QUESTIONS = f': single\nbake bakes teach teacher\n: <b>&amp;"\ndog {HOSTILE} \u202ecat\x1b {"long" * 30}\n'
BAR, SECTION = ".bar[data-set='0']", ".cluster p a[data-set='0']"
PLAIN, JOBS, ANIMALS = 4, 3, 5
"""Their places in the menu, after All and the two groups."""


def write_models():
    """Each model has more noise than the last, and the third lacks some words."""
    random = np.random.default_rng(0)
    step, vectors = random.normal(size=24), {}
    for word, answers in (pair for pairs in RELATIONS.values() for pair in pairs):
        vectors[word] = random.normal(size=24)
        vectors |= {one: random.normal(size=24) for one in answers.split("/")}
        vectors[{"bake": "bakes", "horse": "stallions"}.get(word, answers)] = vectors[word] + step
    vectors |= {word: random.normal(size=24) for word in (HOSTILE, "\u202ecat\x1b", "long" * 30)}
    for name, noise, lacking in zip(MODELS, (0.3, 0.9, 1.8), ((), (), ("s0", "pug", "tabby")), strict=True):
        words = [word for word in vectors if word not in lacking]
        vecsearch.Index(words, [vectors[word] + noise * random.normal(size=24) for word in words]).save(name)


def write_report(name, *arguments, models=MODELS):
    vectors = [part for model in models for part in ("-v", model)]
    CliRunner().invoke(main, ["report", *arguments, "--pairs", "pairs.csv", *vectors, "-o", name])
    return Path(name).resolve(strict=True)


@dataclass
class Site:
    folder: Path
    reports: dict


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("site"))
        for relation, pairs in RELATIONS.items():
            (path := Path(BATS, f"{relation}.txt")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(f"{word}\t{answers}\n" for word, answers in pairs))
        Path(OWN).write_text(QUESTIONS, "utf-8")
        Path("pairs.csv").write_text("".join(f"s{n},t{n},{n}\n" for n in range(22)))
        Path("elsewhere.html").write_text("<p>Elsewhere")
        write_models()
        write_report("report.html", BATS, OWN)
        write_report("top5.html", BATS, "-k", "5")
        yield Site(
            folder, {model: vecsearch.score_analogies(vecsearch.load(model), BATS) for model in MODELS}
        )


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None or os.name != "posix":
        pytest.skip("Chromium is not on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture(params=[390, 1280])
def page(request, browser, site):
    browser.resize(request.param)
    browser.open(site.folder / "report.html")
    yield browser
    errors, browser.errors = browser.errors, []
    assert not errors


def rows(page):
    return page.each("#rows tr", "[...one.cells].map((cell) => cell.textContent)")


def controls(page):
    return page.each(".filters :is(select, input)", "one.type == 'checkbox' ? one.checked : one.value")


def status(page):
    return page.each("#count")[0]


def focused(page):
    return page("document.activeElement.id")


def assert_lists(page, site, models, fits):
    """The page lists just the wrong answers that the library gives, by question and then by model."""
    outcomes = zip(*(site.reports[model].predictions for model in models), strict=True)
    wrong = [
        (f"{one.a} → {one.b}, {one.c} → ?", one.predicted + " near miss" * one.near_miss, model, one.section)
        for same in outcomes
        for model, one in zip(models, same, strict=True)
        if one.status == "wrong" and fits(one)
    ]
    assert wrong and status(page).startswith(f"{len(wrong):,} ")
    assert [(row[0], *row[2:]) for row in rows(page)] == wrong[:100]


def tables(page, section):
    cells = "Object.fromEntries([...row.cells].map((cell) => [cell.dataset.label, cell.textContent]))"
    return page.each(f"{section} table", f"[...one.querySelectorAll('tbody tr')].map((row) => {cells})")


def test_bars_and_sections_open_their_wrong_answers_and_one_button_clears(page, site):
    page.click("#near")
    page.click("#word")
    page.press(*"qq")
    assert (rows(page), status(page)) == ([], f"No near misses in {BATS} with a word that starts with “qq”.")
    page.click(f"{BAR}[data-section='{PLAIN}'][data-model='1']")
    assert controls(page) == ["0", "1", str(PLAIN), "", False]
    assert_lists(page, site, MODELS[1:2], lambda one: one.section == "plain")
    assert page.each("#rows tr", "one.getBoundingClientRect().bottom < innerHeight")[0]

    page.click("#word")
    page.press(*"qq")
    page.click(f"{SECTION}[data-section='{JOBS}']")
    assert controls(page) == ["0", "1", str(JOBS), "", False]
    assert_lists(page, site, MODELS[1:2], lambda one: one.section == "jobs")
    page.click(f"{BAR}[data-section='1'][data-model='2']")
    assert_lists(page, site, MODELS[2:], lambda one: one.section != "animals")
    page.click(".cluster p a[data-set='1'][data-section='0']")
    assert controls(page) == ["1", "2", "0", "", False]

    page.click(f"{BAR}[data-section='{JOBS}'][data-model='0']")
    page.click("#near")
    page.click("#word")
    page.press("b")
    page.click("#clear")
    assert controls(page) == ["0", "", "0", "", False]
    assert_lists(page, site, MODELS, lambda one: True)


def test_back_restores_the_rows_with_the_controls(page, site):
    page.click(f"{BAR}[data-section='{JOBS}'][data-model='0']")
    page.click("#near")
    page.click("#word")
    page.press(*"bak")
    for last_click in ("#word", "nav a[href='#pairs']"):
        page.click(last_click)
        page.open(site.folder / "elsewhere.html")
        page.back()
        assert controls(page) == ["0", "0", str(JOBS), "bak", True]
        assert_lists(page, site, MODELS[:1], lambda one: one.near_miss and one.c == "bake")


def test_by_keyboard_alone(page, site):
    page.press(*["Tab"] * 3, "Enter", "Tab")
    assert focused(page) == "set"
    page.press("Tab", "ArrowDown", "Tab", *["ArrowDown"] * JOBS, "Tab", *"bak", "Tab", " ")
    assert controls(page) == ["0", "0", str(JOBS), "bak", True]
    page.press("Tab", "Enter")
    assert (controls(page), focused(page)) == (["0", "", "0", "", False], "clear")
    page("document.getElementById('more').focus()")
    page.press("Enter")
    assert (len(rows(page)), page("document.activeElement.sectionRowIndex")) == (200, 100)

    page.each(f"{SECTION}[data-section='{PLAIN}']", "one.focus()")
    page.press("Tab", "Tab")
    assert page("document.activeElement.ariaLabel").startswith(f"{MODELS[1]}, plain: ")
    page.press("Enter", "Tab")
    assert focused(page) == "set"
    assert_lists(page, site, MODELS[1:2], lambda one: one.section == "plain")


def test_a_bar_shows_what_it_rests_on(page, site):
    for number, report in enumerate(site.reports.values()):
        parts = [report, *report.groups.values(), *report.sections.values()]
        shown = page.each(f"{BAR}[data-model='{number}']", "one.innerText.split('\\n').slice(1).join(' ')")
        assert shown == [
            f"{one.accuracy:.1%} {one.correct} of {one.answered}" if one.answered else "none answered"
            for one in parts
        ]
    single = ".bar[data-set='1'][data-section='1'][data-model='0']"
    assert page.each(single, "one.innerText") == ["1\n100.0%\n1 of 1"]
    fills = page.each(f":is({single}, {BAR}[data-section='0']) i", "getComputedStyle(one).backgroundColor")
    assert [fill == "rgba(0, 0, 0, 0)" for fill in fills] == [False, False, False, True]
    text = page("document.body.innerText")
    assert "of the questions that its model can answer" in text and "A hollow bar" in text


OFF_THE_SCREEN = """[...document.querySelectorAll("body *")].filter((one) => {
  const box = one.getBoundingClientRect();
  const spills = one.matches("td, th, .bar") && one.scrollWidth > one.clientWidth + 1;
  return spills || box.left < 0 || box.right > document.documentElement.clientWidth;
}).map((one) => one.outerHTML.slice(0, 80))"""


def test_everything_is_on_the_screen(page, site):
    assert page(OFF_THE_SCREEN) == []
    # A model's verdict comes next to it, and a question with its prediction is a fraction of a screen.
    assert set(page.each("td.verdict", "one.previousSibling.className")) == {"model"}
    assert max(page.each("tbody tr", "one.offsetHeight")) < 250
    page.click(".cluster p a[data-set='1'][data-section='0']")
    assert "long" * 30 in str(rows(page)) and page(OFF_THE_SCREEN) == []
    page.open(site.folder / "top5.html")
    assert page(OFF_THE_SCREEN) == []
    headed = "one.closest('table').tHead.offsetHeight > 0 || getComputedStyle(one, '::before').content"
    assert all(one in (True, '"Top-5 score"') for one in page.each("[data-label='Top-5 score']", headed))


def test_tables_fit_until_they_fold(browser, site):
    browser.open(site.folder / "top5.html")
    for width in range(320, 1280, 32):
        browser.resize(width + 1)
        assert browser(OFF_THE_SCREEN) == [], width


def test_near_misses_and_long_lists_of_answers(page, site):
    page.click(f"{BAR}[data-section='{JOBS}'][data-model='0']")
    assert ["baker", "bakes near miss"] in [row[1:3] for row in rows(page)]
    text = page("document.body.innerText")
    assert "spelled like an expected word" in text and "another form" not in text

    page.click(f"{BAR}[data-section='{ANIMALS}'][data-model='0']")
    assert ["stallion / pony / mare / foal +4 more", "stallions near miss"] in [
        row[1:3] for row in rows(page)
    ]
    page.click("#word")
    page.press(*"ZEB")
    assert_lists(page, site, MODELS[:1], lambda one: "zebra" in one.expected)
    assert page.each("#rows mark") == ["zebra"] * len(rows(page))
    page.press("Tab", "Tab", "Tab", "Enter")
    assert rows(page)[0][1] == "pony / mare / foal / colt / nag / hack / stallion / zebra"


def test_the_word_box_stays_put(page):
    page.click("#word")
    places = []
    for key in ["s", "1", "9", "q", "Backspace", "Backspace"]:
        places.append(page.each("#word", "one.getBoundingClientRect().toJSON()"))
        page.press(key)
    assert controls(page)[3] == "s1" and places == places[:1] * 6


def test_every_gap_is_given_and_every_score_has_its_own_name(page, site):
    comparison = vecsearch.compare_analogies(site.reports)
    _, ranking, [other], *_ = tables(page, "#analogies")
    assert [row["Model"] for row in ranking] == comparison.ranking == MODELS
    gap = comparison.differences[MODELS[2]][MODELS[1]]
    assert other == {
        "Model": MODELS[2],
        "Verdict": "worse" if gap.is_significant else "no clear gap",
        "Against": MODELS[1],
        "Gap": f"{100 * gap.value:+.2f}",
        "Gap's interval": f"{100 * gap.low:+.2f} to {100 * gap.high:+.2f}",
        "p (Holm)": f"{gap.adjusted_p_value:.3f}",
    }

    text = page("document.body.innerText").lower()
    assert "over all" not in text and "overall" in text
    first = site.reports[MODELS[0]]
    assert tables(page, "#analogies")[0][0]["Of total"] == f"{first.correct / first.total:.2%}"
    page.open(site.folder / "top5.html")
    summary, ranking, _ = tables(page, "#analogies")
    assert "Top-5 score" in summary[0] and "Top-5 score %" in ranking[0]
    assert "accuracy" not in page("document.body.innerText").lower()


def test_the_page_says_why_there_is_no_comparison(browser, site):
    for name, words in [("left", ["s0", "t0", "s1", "t1"]), ("right", ["s2", "t2", "s3", "t3"])]:
        vecsearch.Index(words, np.random.default_rng(0).normal(size=(4, 3))).save(name)
    browser.open(write_report("apart.html", BATS, models=["left", "right"]))
    assert browser.each("section .warning") == [
        f"No comparison on {BATS}: no question can be answered by every model.",
        "No comparison on pairs.csv: the pairs that every model knows give no correlation.",
    ]
    browser.open(write_report("uneven.html", BATS, OWN, models=["left", MODELS[0]]))
    assert f"No comparison on {OWN}: only {MODELS[0]} was scored on it." in browser.each(".warning")
    browser.click(".bar[data-set='1'][data-section='2']")
    assert controls(browser)[1] == "1" and {row[3] for row in rows(browser)} == {MODELS[0]}
    browser.open(write_report("alone.html", OWN, models=MODELS[:1]))
    assert "no comparison, since only one model" in browser("document.body.innerText")


def test_print_keeps_the_colours_and_fits_the_paper(browser, site):
    browser.resize(700)
    browser.open(site.folder / "top5.html")
    browser.call("Emulation.setEmulatedMedia", media="print")
    style = "[getComputedStyle(one).printColorAdjust, getComputedStyle(one).backgroundColor]"
    legend, bars = (browser.each(f"{one} i", style) for one in (".legend", f"{BAR}[data-section='0']"))
    too_wide = browser(OFF_THE_SCREEN)
    browser.call("Emulation.setEmulatedMedia", media="")
    assert legend == bars and too_wide == []
    assert {adjust for adjust, _ in legend} == {"exact"} and len({colour for _, colour in legend}) == 3


def test_words_and_names_stay_text(page):
    page.click(".cluster p a[data-set='1'][data-section='2']")
    assert {(row[0], row[4]) for row in rows(page)} == {(rf"dog → {HOSTILE}, \u202ecat\x1b → ?", '<b>&amp;"')}
    assert f'in {OWN}, <b>&amp;"' in status(page) and '<b>&amp;"' in page.each(".cluster p a")
    page.click("#word")
    page.press(*"</s")
    assert set(page.each("#rows mark")) == {HOSTILE}
    assert page("[document.title, document.images.length, document.scripts.length]") == [
        "vecsearch report",
        0,
        2,
    ]
