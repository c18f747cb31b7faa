import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import make_options
from tests.running import ENVIRON, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    f"{page.name}:{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
} | {path.name: path.read_text("utf-8") for path in ROOT.glob("examples/*.py")}


def test_the_option_reference_is_current():
    assert make_options.PAGE.read_text("utf-8") == make_options.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_docs_programs_run_without_a_warning(name):
    Path("program.py").write_text(PROGRAMS[name])
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, env=ENVIRON)
    assert (done.returncode, done.stderr) == (0, "")
    assert name != "README.md:0" or done.stdout.endswith("[2]\n")
