import gzip
import sys

import duckdb
import pytest

from pyg_spectral.recommend import read_interactions, read_item_lists

CLEAN = 'who,what,stars\n007,NA,4\n7,"tea, green",5\n7,#1 café,3\n'
PAIRS = {("007", "NA"), ("7", "tea, green"), ("7", "#1 café")}
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="my file [1].csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_interactions(tmp_path / name, **options)

    return write_and_read


def named(data):
    return {(data.user_ids[u], data.item_ids[i]) for u, i in data.pairs.t().tolist()}


def separated(sep):
    return CLEAN.replace(",", sep).replace(f"tea{sep}", "tea,")


@pytest.mark.parametrize("columns", [{}, {"user": "WHO", "item": "What"}])
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace("\n", "\r").strip(), {}),
        (CLEAN.replace("\n", "\n  \n") + ",,\n", {}),
        ("Ratings\n\n" + CLEAN, {}),
        (CLEAN + "\ufeff" + CLEAN, {}),
        (CLEAN.replace(",NA", ", NA "), {}),
        (separated(";"), {}),
        (separated("\t"), {}),
        (separated("::"), {"sep": "::"}),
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
        (BODY, {}, 3),
        ("\ufeff1,2\n3,4\n", {}, 2),
        ("user_id,item_id\nann,tea\n", {}, 1),
        ("ann,tea\nbob,tea\n", {}, 2),
        ("ann,tea\nbob,jam\n", {"header": False}, 2),
        ("ann,tea\nbob,jam\n", {"header": True}, 1),
        ("1,2\n3,4\n5,6,x\n7,8,x\n9,1,x\n", {}, 5),
        ("044X,9\n123,8\n124,7\n", {}, 3),
        ("0,1\nann,tea\nbob,jam\n", {}, 2),
        ("kunde,artikel\n1,2\ngast,gutschein\n3,4\n5,6\n7,8\n", {"header": True}, 5),
        ('user\titem\n1\t"Weird Al" Yankovic\n2\t12"\n', {"quote": ""}, 2),
        ('user,item\n1,"a \\"b\\", c"\n', {"escape": "\\"}, 1),
        ("user\titem\ttags\n1\t2\ta,b,c,d\n3\t4\ta,b,c,d\n", {"name": "r.tsv"}, 2),
        ("made,today\n1,2\n", {"skip": 1}, 1),
    ],
)
def test_no_row_is_lost_to_a_header(read, content, options, count):
    assert len(read(content, **options)) == count


def test_rows_without_an_id_are_counted(read):
    with pytest.warns(UserWarning, match="2 rows"):
        data = read(CLEAN + ",jam,1\n8,,2\n")
    assert (named(data), data.num_skipped, data.num_users) == (PAIRS, 2, 2)


def test_parquet_and_names_that_look_like_sql(tmp_path):
    name, path = 'x"); DROP TABLE cells; --', tmp_path / "it's [1].parquet"
    table = duckdb.sql("SELECT * FROM (VALUES ('007', 1), ('7', 2)) t(a, b)")
    table.select(duckdb.ColumnExpression("a").alias(name), "b").write_parquet(str(path))
    assert named(read_interactions(path, name, "B")) == {("007", "1"), ("7", "2")}


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (("10", "9"), {}),
        (("1700000000000000001", "1700000000000000000"), {}),
        (("1.5", "1"), {}),
        (("2020-01-01 23:00:00-05:00", "2020-01-02 01:00:00"), {}),
        (("01/02/2020", "02/01/2020"), {"time_format": "%d/%m/%Y"}),
    ],
)
def test_times(read, times, options):
    data = read("user,item,when\na,x,{}\nb,y,{}\n".format(*times), time="when", **options)
    assert named(data.split_by_time(0.5)[1]) == {("a", "x")}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("user,item\n", {}, "no row"),
        ("1::2::3\n4::5::6\n", {}, "'sep'"),
        (CLEAN.encode("cp1252"), {}, "'encoding'"),
        ("ann,tea\nbob,jam\n", {}, "header=True or header=False"),
        (",user,item\n0,a,x\n1,a,y\n", {}, "index"),
        (CLEAN, {"user": "name"}, "No column is called 'name'"),
        (CLEAN, {"item": 3}, "'item'"),
        (CLEAN, {"item": 0}, "another column"),
        ("a,A,b\n1,2,3\n", {"user": "a ", "item": "b"}, "Several columns"),
        (f"{HEADER}\nid,title,points\n{BODY}", {"user": "who"}, "second header"),
        ("1,2,01/02/2020\n", {"time": 2}, "time_format"),
        ("1,2\n" * 30_000 + "3,tea, green\n", {}, "more than 2 cells"),
        ("user,title,stars\n1,Good, Bad,5\n2,Ugly,4\n", {}, "more than 3 cells"),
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


def test_the_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match="files"):
        read(CLEAN)


def test_item_lists(tmp_path):
    path = tmp_path / "train.txt"
    path.write_bytes(b"\xef\xbb\xbf0 2 1 2 \r\n\n1\n2\t0\n  \n3 ")
    data = read_item_lists(path)
    assert (data.pairs.tolist(), data.num_users) == ([[0, 0, 2], [1, 2, 0]], 4)
    for content, message in (
        ("0 1\n1 2.5\n", "line 2"),
        ("0 1000000000000", "line 1"),
        ("\n", "empty"),
    ):
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            read_item_lists(path)


def test_parquet_ids_that_a_blank_made_floats(tmp_path):
    path = tmp_path / "r.parquet"
    duckdb.sql("FROM (VALUES (1::DOUBLE, 'a'), ('nan'::DOUBLE, 'b'))").write_parquet(str(path))
    with pytest.warns(UserWarning, match="1 rows"):
        assert named(read_interactions(path)) == {("1", "a")}
    for row, message in (("1e19::DOUBLE, 1", "lost digits"), ("1, [1, 2]", "not one value")):
        duckdb.sql(f"SELECT {row}").write_parquet(str(path))
        with pytest.raises(ValueError, match=message):
            read_interactions(path)
