import re
from pathlib import Path

import pytest

from docs import make_options
from tests.running import ROOT
from tests.warm_python import cold_python

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    f"{page.name}:{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
} | {path.name: path.read_text("utf-8") for path in ROOT.glob("examples/*.py")}
VERDICTS = {
    "simulators.md:0": "It beats the baseline well_paid",
    "logs.md:0": "(?s)is better than past practice.*\\ncall\\n$",
    "call_centre.py": "It beats the baseline least_busy",
    "battery.py": "(?s)episodes, within the limit of 8.*It beats the baseline rule",
}


def test_the_option_reference_is_current():
    assert make_options.PAGE.read_text("utf-8") == make_options.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def printed_by(name, python):
    first = PROGRAMS["past_offers.py"] if name.startswith("logs.md") else ""  # which writes the page's table
    Path("program.py").write_text(first + PROGRAMS[name], "utf-8")
    status = python("program.py").wait()
    assert (status, Path("stderr.txt").read_text()) == (0, "")
    return Path("stdout.txt").read_text()


@pytest.mark.slow
def test_the_readmes_program_learns_in_a_new_python():
    assert printed_by("README.md:0", cold_python).endswith("[2]\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("README.md:0", *VERDICTS)])
def test_the_docs_programs_run_without_a_warning(name, warm_python):
    printed_by(name, warm_python)


@pytest.mark.slow
@pytest.mark.parametrize("name", VERDICTS)
def test_the_examples_beat_their_rules(name, warm_python):
    assert re.search(VERDICTS[name], printed_by(name, warm_python))
