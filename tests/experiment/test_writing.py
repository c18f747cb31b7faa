"""What reaches a terminal, a page or a file."""

import base64
import os
import re
import stat
from pathlib import Path
from xml.dom import minidom

import pytest
from matplotlib.figure import Figure

from ding_lite.experiment.console import Console
from ding_lite.experiment.page import write_page
from ding_lite.experiment.section import ReportSection
from ding_lite.utils import ConfigError, replacing
from ding_lite.utils.files import withdraw, write_json
from ding_lite.utils.notices import notify
from ding_lite.utils.printing import printable, printable_lines

HOSTILE = "A\x1b[2J\x07\r\x9b\u202eB"
SPELT_OUT = r"A\x1b[2J\x07\r\x9b\u202eB"


def test_control_characters_are_spelt_out_wherever_a_message_goes(capsys):
    console = Console("info")
    console.log_to(Path("run.log"))
    console.say(HOSTILE)
    assert capsys.readouterr().out == f"{SPELT_OUT}\n" and Path("run.log").read_text().endswith(f" {SPELT_OUT}\n")
    assert str(ConfigError(HOSTILE)) == SPELT_OUT
    with pytest.warns(UserWarning, match=re.escape(SPELT_OUT)):
        notify(HOSTILE)


def test_colours_are_dropped_and_ordinary_text_stays():
    assert printable("A\t\r\nB\x1b[0m\u2028\udcff 日経") == r"A B\x1b[0m\u2028\udcff 日経"
    assert printable_lines("\x1b[1;33mWARN\x1b[0m:\t日経 ü\r\nnext") == "WARN:\t日経 ü\nnext"


def test_a_table_stays_aligned_whatever_its_cells_hold():
    table = [["symbol", "close"], [HOSTILE, 1], ["two\nlines", 2]]
    lines = ReportSection("", table=table).as_text().split("\n")
    assert len(lines) == 3 and len(set(map(len, lines))) == 1


def test_a_table_lines_up_wide_characters_and_shows_markup_as_text():
    table = [["symbol", "close"], ["日経", 1.5], ["[b]x[/]", ":smile:"]]
    assert ReportSection("Prices", "[red]note", table).as_text().split("\n") == [
        "Prices",
        "symbol     close",
        "日経         1.5",
        "[b]x[/]  :smile:",
        "[red]note",
    ]


@pytest.mark.parametrize("terminal", ["xterm", "dumb"])
def test_a_narrow_terminal_cuts_and_wraps_no_cell(monkeypatch, terminal):
    for name, value in dict(COLUMNS="20", FORCE_COLOR="1", TERM=terminal).items():
        monkeypatch.setenv(name, value)
    cells = ["many words " * 30 + "end", "x" * 500]
    assert ReportSection("", table=[cells]).as_text() == "  ".join(cells)


def test_a_short_row_takes_no_column_from_the_others():
    lines = ReportSection("", table=[["a", "b"], ["total"], ["c", 1, 2]]).as_text().split("\n")
    assert [line.rstrip() for line in lines] == ["a      b", "total", "c      1  2"]


def test_a_page_and_its_chart_are_well_formed_whatever_their_labels_hold():
    figure = Figure()
    axes = figure.subplots()
    axes.bar([HOSTILE, "\x00\uffff"], [1, 2], label=HOSTILE)
    axes.legend()
    write_page(Path("page.html"), HOSTILE, [ReportSection(HOSTILE, HOSTILE, [[HOSTILE]], figure)])
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count(SPELT_OUT) == 6 and "\x1b" not in page
    chart = minidom.parseString(base64.b64decode(re.search('base64,([^"]+)', page)[1]))
    assert [node.firstChild.data for node in chart.getElementsByTagName("text")].count(SPELT_OUT) == 2


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400])
def test_a_rewritten_file_has_its_permissions_from_the_first_byte(mode):
    path = Path("config.json")
    path.write_text("old")
    path.chmod(mode)
    Path(".config.json.partial").write_text("left by a kill")
    with replacing(path) as file:
        assert mode_of(file.fileno()) == mode
        file.write(b"new")
    assert (path.read_text(), mode_of(path), os.listdir()) == ("new", mode, ["config.json"])


@pytest.mark.posix
def test_a_withdrawn_file_comes_back_with_its_permissions_and_a_new_one_has_the_usual():
    write_json(Path("result.json"), 1)
    Path("usual").touch()
    assert mode_of("result.json") == mode_of("usual")
    Path("result.json").chmod(0o604)
    withdraw(Path("result.json"))
    assert not Path("result.json").exists()
    write_json(Path("result.json"), 2)
    assert mode_of("result.json") == 0o604
