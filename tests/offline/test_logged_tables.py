"""A logged table reads the same in every form that prices come in, or is refused with the option that settles it."""

import gzip
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from ding_lite.config import ConfigError
from ding_lite.data import DataStart, TableKind, read_table
from ding_lite.data.dataset import TableOptions
from ding_lite.data.dataset_files import read_dataset
from ding_lite.envs.contract.errors import ContractViolation

SHAPES = {"obs": (2,), "action": ()}
COLUMNS = dict(obs=["stock", "größe"], reward="profit", episode="day")
LOG = pd.DataFrame(
    {
        "day": ["mon", "mon", "tue"],
        "stock": [1200, 980, 15000],
        "größe": [0.5, 1.25, 0.75],
        "action": [1, 0, 1],
        "profit": [1500.5, 0, -2000.25],
    }
)
CLEAN = LOG.to_csv(index=False, lineterminator="\n")
GROUPED = (
    'day,stock,größe,action,profit\nmon,"1,200",0.5,1,"$1,500.50"\nmon,980,1.25,0,0\ntue,"15,000",.75,1,"(2,000.25)"'
)
GERMAN = "day;stock;größe;action;profit\nmon;1.200;0,5;1;1.500,50\nmon;980;1,250;0;0\ntue;15.000;0,75;1;-2.000,25\n"
READ = dict(
    obs=[[1200, 0.5], [980, 1.25], [15000, 0.75]],
    action=[1, 0, 1],
    reward=[1500.5, 0, -2000.25],
    done=[False, True, True],
)


def arrays_in(source, columns=COLUMNS, shapes=SHAPES, **options):
    content = read_dataset(source, columns, shapes, table_options=TableOptions(**options))
    return {role: array.tolist() for role, array in content.arrays.items()}


def read(content, *arguments, **options):
    Path("log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return arrays_in("log.csv", *arguments, **options)


def observations(content, **options):
    return read(content, {}, {"obs": (), "action": ()}, **options)["obs"]


FORMS = {
    "titles": "Orders of March\nExported,2024-03-15,by,the,shop\n\n" + CLEAN,
    "padded title": "Orders of March,,,,\n,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "thousands commas": GROUPED,
    "decimal commas": GERMAN,
    "thousands spaces": GERMAN.replace(".", "\u00a0"),
    "upper case": CLEAN.replace("day,stock,größe,action,profit", "DAY, Stock,GRÖSSE,Action ,Profit"),
    "total": CLEAN + "Total,17180,2.5,2,-499.75\n",
    "total and source": CLEAN + "Summe,,,,-499.75\n\nSource: the shop\n",
    "code page": GERMAN.encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "json records": LOG.to_json(orient="records"),
    "json lines": LOG.to_json(orient="records", lines=True),
    "json by column": LOG.to_json(),
    "json by row": LOG.to_json(orient="index"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_like_the_clean_table(form):
    assert read(FORMS[form]) == READ


def test_a_workbook_or_an_archive_reads_like_the_clean_table():
    with pd.ExcelWriter("log.xlsx") as book:
        LOG.to_excel(book, sheet_name="March", startrow=2, startcol=1, index=False)
        LOG.assign(action=0).to_excel(book, sheet_name="April", index=False)
    Path("log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    assert arrays_in("log.xlsx", sheet="March") == arrays_in("log.csv.gz") == arrays_in("log.zip") == READ
    with pytest.raises(ConfigError, match=r"name one in policy\.collect\.sheet"):
        arrays_in("log.xlsx")


def test_a_workbooks_numbers_stay_numbers_beside_text_with_decimal_commas():
    pd.DataFrame(dict(obs=[1.125, 2.375], action=[0, 1], reward=["0,5", "1,5"])).to_excel("log.xlsx", index=False)
    assert arrays_in("log.xlsx", {}, {"obs": (), "action": ()}) == dict(
        obs=[1.125, 2.375], action=[0, 1], reward=[0.5, 1.5]
    )


def test_the_policy_keeps_the_configs_spelling_of_a_heading():
    content = read_dataset(LOG.rename(columns=str.title), COLUMNS, SHAPES)
    assert content.headings["obs"] == ("stock", "größe")


def test_an_episode_that_is_named_like_a_total_is_kept():
    assert read(CLEAN.replace("tue", "mon").replace("mon", "average"))["action"] == [1, 0, 1]


@pytest.mark.parametrize(
    "content",
    [
        "obs;action;cell\n1.250;0;1,2\n2.500;1;3,1\n",
        "obs;action;episode\n1.250;0;1,2\n2.500;1;3,1\n",
        "obs;action;reward\n1.250;0;1.100\n2.500;1;980\n",
    ],
    ids=["unread label", "episode label", "whole numbers of that size"],
)
def test_a_point_that_may_group_thousands_is_settled_by_the_decimal_option(content):
    with pytest.raises(ContractViolation, match=r"'1\.250' in row 0.*policy\.collect\.decimal"):
        observations(content)
    assert observations(content, decimal=".") == [1.25, 2.5]
    assert observations(content, decimal=",") == [1250, 2500]


def test_a_comma_that_nothing_settles_is_refused():
    with pytest.raises(ContractViolation, match=r"policy\.collect\.decimal"):
        observations("obs;action;version\n1,250;0;1.2\n2,500;1;1.2\n")


@pytest.mark.parametrize("cell", ["5m", "SKU12", "1 2", "1.2.3"])
def test_a_label_or_a_unit_is_not_taken_for_a_number(cell):
    with pytest.raises(ContractViolation, match=f"holds '{cell}' in row 1"):
        observations(f"obs,action\n0.5,0\n{cell},1\n")


def test_an_encoding_that_is_detected_wrongly_is_settled_by_its_option():
    with pytest.raises(ContractViolation, match=r"set policy\.collect\.encoding"):
        read(CLEAN.encode("cp850"))
    assert read(CLEAN.encode("cp850"), encoding="cp850") == READ


def test_the_reader_hands_over_text_and_empty_cells_as_they_are():
    Path("log.csv").write_text('id,note,size\n007,"two\nlines",\nNA,"a, b",1.50\n')
    table = read_table("log.csv", TableKind(lambda rows: DataStart(1, len(rows[0])), "it has no rows", "data"))
    assert table.headers == [["id", "note", "size"]]
    assert [column.tolist() for column in table.columns[:3]] == [["007", "NA"], ["two\nlines", "a, b"], ["", "1.50"]]
