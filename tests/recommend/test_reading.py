"""Delimited text and item lists, as people save them."""

import csv
import gzip
import io
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyg_spectral.recommend import read_interactions, read_item_lists
from tests.reference import named

CLEAN = 'user,item,stars\n007,NA,4\n7,"tea, green",5\n7,#1 café,3\n'
PAIRS = {("007", "NA"), ("7", "tea, green"), ("7", "#1 café")}
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="my file [1].csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_interactions(tmp_path / name, **options)

    return write_and_read


def separated(sep):
    return CLEAN.replace(",", sep).replace(f"tea{sep}", "tea,")


@pytest.mark.parametrize("columns", [{}, {"user": "USER", "item": "Item"}])
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace("\n", "\r").strip(), {}),
        (CLEAN.replace("\n", "\n  \n") + ",,\n", {}),
        ("Ratings\n\n" + CLEAN, {}),
        (CLEAN.replace(",NA", ", NA "), {}),
        ("Export,,\nMade,2024-01-05,\n" + CLEAN, {}),
        (CLEAN.replace("user,item", " User , ITEM"), {}),
        (CLEAN.replace(',"', ', "'), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (separated(";"), {}),
        (separated(";").replace(";4", ";4,5").replace(";3", ";3,5"), {}),
        (separated("|"), {}),
        (separated("§"), {"sep": "§"}),
        (separated("\t"), {}),
        (separated("::"), {"sep": "::"}),
        (separated("::"), {}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "r.csv.gz"}),
    ],
)
def test_files_as_people_save_them(read, content, options, columns):
    data = read(content, **options, **columns)
    assert (named(data), data.num_skipped) == (PAIRS, 0)


@pytest.mark.parametrize(
    ("content", "options", "count"),
    [
        (BODY, {"header": False}, 3),
        ("\ufeff1,2\n3,4\n", {}, 2),
        ("user_id,item_id\nann,tea\n", {}, 1),
        ("ann,tea\nbob,tea\n", {}, 2),
        ("ann,tea\nbob,jam\n", {"header": False}, 2),
        ("ann,tea\nbob,jam\n", {"header": True}, 1),
        ("ann,tea,5\nbob,jam,4\n", {"header": False}, 2),
        ("0,1\n1,2\n", {"header": False}, 2),
        ("1,2,A|B\n3,4,A|B|C\n", {"sep": ","}, 2),
        ("1,2,A|B\n3,4,A\n", {}, 2),
        ("1,2,customer,book\n3,4,x,y\n", {"user": 1, "item": 0}, 2),
        ("My export\n\nwho,what\n1,2\n", {"user": "Who", "item": "what"}, 1),
        ("movieId,userId\n1,2\n", {"user": 1, "item": 0}, 1),
        ("0,1\n0,1\nann,tea\n", {"header": True}, 2),
        ('user,item,note\n1,2,"two\n\nlines"\n3,4,12" disc\n', {}, 2),
        ("044X,9\n123,8\n124,7\n", {"header": False}, 3),
        ("0,1\nann,tea\nbob,jam\n", {"header": True}, 2),
        ("kunde,artikel\n1,2\ngast,gutschein\n3,4\n5,6\n7,8\n", {"header": True}, 5),
        ('user\titem\n1\t"Weird Al" Yankovic\n2\t12"\n', {"quote": ""}, 2),
        ('user,item\n1,"a \\"b\\", c"\n', {"escape": "\\"}, 1),
        ("user\titem\ttags\n1\t2\ta,b,c,d\n3\t4\ta,b,c,d\n", {"name": "r.tsv"}, 2),
        ("Export,\nwhat,who\ntea,ann\n", {"user": 1, "item": 0, "header": True}, 1),
        ("made,today\n1,2\n", {"skip": 1}, 1),
    ],
)
def test_no_row_is_lost_to_a_header(read, content, options, count):
    assert len(read(content, **options)) == count


def test_rows_without_an_id_are_counted(read):
    with pytest.warns(UserWarning, match="2 rows"):
        data = read(CLEAN + ",jam,1\n8,,2\n")
    assert (named(data), data.num_skipped, data.num_users) == (PAIRS, 2, 2)


names = st.text('ab7 ,;"|\\é', min_size=1, max_size=5).filter(lambda name: name == name.strip())


@given(
    pairs=st.lists(st.tuples(names, names), min_size=1, max_size=12),
    sep=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_csv_writer_wrote_is_read_back(read, pairs, sep, quoting, end):
    writer = csv.writer(text := io.StringIO(), delimiter=sep, quoting=quoting, lineterminator=end)
    writer.writerows([("user", "item"), *pairs])
    data = read(text.getvalue())
    assert named(data) == set(pairs)
    assert data.user_ids == sorted({user for user, _ in pairs})


@pytest.mark.parametrize(
    ("content", "options", "pairs"),
    [
        ("ann,tea\t\nbob,tea\n", {}, {("ann", "tea"), ("bob", "tea")}),
        ('1::"a::b"\n2::c\n', {"sep": "::", "header": False}, {("1", "a::b"), ("2", "c")}),
        (
            '1,"a \\"b\\""\n2,c\\d\n',
            {"escape": "\\", "header": False},
            {("1", 'a "b"'), ("2", "c\\d")},
        ),
        ('1, "a, ""b"""\n2, "c"\n', {"header": False}, {("1", 'a, "b"'), ("2", "c")}),
    ],
)
def test_cells_keep_their_text(read, content, options, pairs):
    assert named(read(content, **options)) == pairs


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("user,item\n", {}, "no row"),
        ("1 2 3\n4 5 6\n", {}, "'sep'"),
        ("1,2,A|B\n3,4,A|B|C\n", {}, r"both ',' and '\|'. Pass 'sep'"),
        (BODY, {}, "header=False"),
        ("ann,tea,5\nbob,jam,4\n", {}, "header=False"),
        ("0,1\n1,2\n", {}, "header=False"),
        ("044X,9\n123,8\n124,7\n", {}, "header=False"),
        (",9\n123,9\n", {}, "header=False"),
        ("Exported,2024\nann,tea\nbob,tea\n", {}, "'skip' for any lines above"),
        (CLEAN + "\ufeff" + CLEAN, {}, "recurs among the rows"),
        (CLEAN + CLEAN.replace("user,item", '"User","Item"'), {}, "recurs among the rows"),
        (b"PK\x03\x04\x14\x00\x08\xff", {"name": "r.xlsx"}, "save it as CSV"),
        (CLEAN.encode("cp1252"), {}, "'encoding'"),
        ("ann,tea\nbob,jam\n", {}, "header=True or header=False"),
        (",user,item\n0,a,x\n1,a,y\n", {}, "index"),
        (CLEAN, {"user": "name"}, "No column is called 'name'"),
        (CLEAN, {"item": 3}, "'item'"),
        (CLEAN, {"item": 0, "header": True}, "another column"),
        (CLEAN, {"item": "item", "header": False}, "as positions"),
        (CLEAN, {"item": 2}, "header=True"),
        (CLEAN.encode("utf-16-le").replace(b"\xe9", b"e"), {}, "'encoding'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {"name": "r.csv.gz"}, "cannot be unpacked"),
        ("AK,04X\nA2,0440\nA3,0446\nA4,0449\n", {}, r"\['AK', '04X'\] could be column names"),
        ("who,what,2023\n1,2,3\n4,5,6\n", {}, r"\['who', 'what', '2023'\] could be"),
        ("Made,2024-01-05,\nwho,what,stars\n1,2,3\n4,5,6\n", {}, "could be column names"),
        ("who,what\nann,tea\nwho,what\nbob,jam\n", {}, "could be column names"),
        ("0,1\nann,tea\nbob,jam\n", {}, "could be column names"),
        (",0,1\n0,a,x\n1,a,y\n", {}, "could be column names"),
        (",0,1\n0,a,x\n1,a,y\n", {"header": True}, "index"),
        ("user,item\n1,2\n3,4\n5,6\nitem,user\n7,8\n", {}, "recurs among the rows"),
        ("1:\n501,3,2005-09-06\n502,5,2005-05-13\n2:\n501,4,2005-01-01\n", {}, "'1:' in line 1"),
        ("1,2,5,99\n\n1,3,4,99\n2,10", {}, "'2,10' in line 4 has 2 cells"),
        ("1,2\n3,4\n5,6,x\n7,8,x\n9,1,x\n", {}, "'5,6,x' in line 3 has 3 cells"),
        ("1;2;4,5\n3;4,0\n", {}, "both"),
        ('user,item\n1,"Weird Al" Yankovic\n', {}, "line 2 does not close"),
        ('user,item,note\n1,2,"a\n3,4,b\n5,6,"c"\n', {}, "line 2 does not close"),
        ('{"user": 1, "item": 2}\n\n{"user": 2, "it', {}, "line 3 is not one whole JSON object"),
        ('[{"user": 1, "item": 2}]', {}, "line 1 is not one whole JSON object"),
        ("a,A,b\n1,2,3\n", {"user": "a ", "item": "b"}, "Several columns"),
        (f"{HEADER}\nid,title,points\n{BODY}", {"user": "user"}, "second header"),
        ("1,2,01/02/2020\n", {"time": 2}, "time_format"),
        ("1,2\n" * 30_000 + "3,tea, green\n", {}, "line 30001 has 3 cells"),
        ("user,title,stars\n1,Good, Bad,5\n2,Ugly,4\n", {}, "has 4 cells, but the table has 3"),
        ("1,2\n" * 30_000 + '3,"tea\n4,5\n', {}, "quote"),
        ('user\titem\n1\t"Heroes\n2\tx\n3\t12"\n4\ty\n', {}, "spans lines"),
        ("0,0,A|B|C|D\n1,2,A|B|C|D\n", {}, "both"),
        ("1,2,5\nuser,item,stars\n3,4,5\n", {}, "above the header"),
        ("movieId,userId,stars\n1,2,5\n", {}, "by name"),
        (b"PAR1 cut short", {"name": "r.parquet"}, "r.parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_and_ambiguous_files(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.parametrize("name", ["r.csv", "r.parquet"])
def test_a_missing_file(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        read_interactions(tmp_path / name)


def test_the_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="files"):
        read(CLEAN)


def test_item_lists(tmp_path):
    path = tmp_path / "train.txt"
    path.write_bytes(b"\xef\xbb\xbf0 2 1 2 \r\n\n1\n2\t0\n  \n3 ")
    data = read_item_lists(path)
    assert (data.pairs.tolist(), data.num_users) == ([[0, 0, 2], [1, 2, 0]], 4)
    path.write_text("0 1\n0 2\n")
    assert read_item_lists(path).pairs.tolist() == [[0, 0], [1, 2]]
    for content, message in (
        ("0 1\n1 2.5\n", "line 2"),
        ("0 1000000000000", "line 1"),
        ("\n", "empty"),
        ("0 5 1\n0 6 2\n1 5 1\n", "user 0 on 2 lines"),
    ):
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            read_item_lists(path)
