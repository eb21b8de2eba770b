import gzip
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psr_gym import read_log

LONG = 3_000  # More rows than those from which a column's form is guessed


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


@pytest.mark.parametrize("separator", [",", " ", "\t"])
@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_what_numpy_saves_is_read(tmp_path, name, separator):
    header = f"action{separator}reward"
    np.savetxt(tmp_path / name, [[1, 0.5], [0, -2]], delimiter=separator, header=header)
    episodes = read_log(tmp_path / name)
    assert episodes.action_indices.tolist() == [1, 0]
    assert episodes.rewards.tolist() == [0.5, -2]


def test_zstandard_is_refused_by_name(path):
    duckdb.sql("select 'é' as action, 2 as reward").write_csv(str(path), compression="zstd")
    with pytest.raises(ValueError, match="Zstandard; unpack it"):
        read_log(path)


def test_a_gzip_file_that_was_cut_short_is_refused(path):
    path.write_bytes(gzip.compress(b"reward\n" + b"1\n" * LONG)[:-10])
    with pytest.raises(ValueError, match="cannot be read"):
        read_log(path)


def test_a_fault_in_a_compressed_file_has_its_line(path):
    path.write_bytes(gzip.compress(b'Title\r\n\r\nnote,reward\r\n"a\r\nb",1\r\n\r\nc,x\r\n'))
    with pytest.raises(ValueError, match="line 7, column 'reward'"):
        read_log(path)


@given(
    st.lists(
        st.sampled_from(["", " ", ",", "May", "a,b,c", '"two\nlines"', '5" nails']), max_size=4
    ),
    st.sampled_from(["action,reward", '"action\n",reward']),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_title_takes_no_row_with_it(tmp_path_factory, title, header, ending):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    path.write_bytes(ending.join([*title, header, "a,1", "a,2", "b,3"]).encode())
    assert read_log(path).rewards.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n5,6,7\n", "line 3 has 3 cells"),
        ("1,2\n3,4,\n5,6\n", "line 2 has 3 cells"),
        ("1\n3,4\n5,6\n", "line 1 has 1 cells"),
        ("1,2\n" * LONG + "3\n", "line 3001 has 1 cells"),
        ("1,2.5\n" * LONG + ",3\n", "line 3001 has an outcome, but its action is empty"),
        ("1,2.5\n" * LONG + "3,inf\n", "line 3001, column '2': 'inf'"),
    ],
    ids=range(6),
)
def test_no_row_is_dropped(path, text, message):
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        read_log(path, action=1, reward=2)


@pytest.mark.parametrize(
    ("usual", "late", "labels"),
    [
        ("7", "007", ["007", "7"]),
        ("7", "7.4", [7, 7.4]),
        ("7", "7000000000", [7, 7_000_000_000]),
        ("1.1", "1.10", ["1.1", "1.10"]),
        ("up", "é", ["up", "é"]),
        ("up", " up", ["up"]),
    ],
)
def test_a_late_cell_need_not_be_like_the_first(path, usual, late, labels):
    path.write_text("action,reward\n" + f"{usual},1\n" * LONG + f"{late},0.5\n,\n", "cp1252")
    episodes = read_log(path)
    assert episodes.action_layout.labels == [labels]
    assert episodes.rewards.sum() == LONG + 0.5


def test_many_text_ids_are_grouped_across_a_long_file(path):
    numbers = np.arange(300_000)
    ids = pd.Series(numbers * 7 % 1_000).map("case {}".format)
    pd.DataFrame({"episode": ids, "action": 0, "reward": numbers}).to_csv(path, index=False)
    assert np.array_equal(read_log(path).rewards, numbers.reshape(-1, 1_000).T.ravel())


@pytest.mark.parametrize("label", ["°\N{MINUS SIGN}", "日本€", "Ærø"])
def test_a_short_file_in_utf8_is_not_taken_for_another_encoding(path, label):
    path.write_text(f"action\n{label}\n", "utf-8")
    assert read_log(path).action_layout.labels == [[label]]


def test_paths_and_names_are_taken_as_they_stand(tmp_path):
    (tmp_path / "log1.csv").write_text("reward\n5\n")
    path = tmp_path / "log[1].csv"
    path.write_text('"it\'s ""x""; --",reward\n\'),1\n')
    episodes = read_log(path, action='it\'s "x"; --')
    assert episodes.action_layout.labels == [["')"]]
    assert episodes.rewards.tolist() == [1]
    with pytest.raises(ValueError, match="No such file"):
        read_log(tmp_path / "log?.csv")


def test_the_users_file_is_left_as_it_was(tmp_path):
    path, content = tmp_path / "not compressed.gz", "action\né\n \n".encode("utf-16")
    path.write_bytes(content)
    assert read_log(path).action_layout.labels == [["é"]]
    assert path.read_bytes() == content
    path.write_text("action\nup\n")
    assert read_log(path).n_steps == 1
    assert [*tmp_path.iterdir()] == [path]


def test_parquet_keeps_its_types(path):
    duckdb.sql(
        "select 0.1::float as reward, (10::hugeint ** 19)::decimal(21) + n as episode,"
        " true as action, date '2024-01-03' - n as order, [0.5, 1.5] as pair,"
        " nullif(n, 1) as gap from (values (0), (1)) as t(n)"
    ).write_parquet(str(path))
    episodes = read_log(path)
    assert episodes.rewards.tolist() == [0.1, 0.1]
    assert episodes.action_layout.labels == [[True]]
    assert len(episodes) == 2
    with pytest.raises(ValueError, match=r"column 'pair'.*its own column"):
        read_log(path, observation="pair")
    with pytest.raises(ValueError, match="row 2, column 'gap' is empty"):
        read_log(path, episode="gap")


def test_no_other_table_library_is_needed(path):
    program = """
import io, sys
class Absent:
    def find_spec(name, *_):
        if name in ("pyarrow", "bs4"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
import duckdb, pandas as pd, psr_gym
from psr_experiments.cli.logs.row_tables import write_csv
frame = pd.DataFrame({"action": [f"é{n}" for n in range(200)], "reward": 0.5})
write_csv(frame, stream := io.BytesIO())
open("log.csv", "wb").write(stream.getvalue())
duckdb.read_csv("log.csv").write_parquet("log.parquet")
assert all(psr_gym.read_log(log).n_steps == 200 for log in (frame, "log.csv", "log.parquet"))
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=path.parent)
