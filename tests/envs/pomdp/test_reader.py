import csv
import re
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from psr_gym.envs.pomdp.reader import MAX_FILE_BYTES, read_pomdp
from psr_gym.envs.tabular import TabularEnv

PREAMBLE = "discount: 0.9\nvalues: reward\nstates: a b c\nactions: go stay\nobservations: 2\n"
ENTRIES = "T: * identity\nO: * uniform\n"
SAMPLE = f"""{PREAMBLE}start: 0.5 .25 2.5e-1  # café
{ENTRIES}T: go
0 1 0
0 0. 1
0.333333 0.333333 0.333333
T: stay : c reset
O: go : b : 0 1
O: go : b : 1 0
R: go : * : c : 1 +5
R: stay : a : a -1 2
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("pomdp") / "problem.POMDP"

    def read_content(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_pomdp(path)

    return read_content


def random_policy_value(pomdp):
    paid = np.einsum("ast,ato,asto->s", pomdp.transitions, pomdp.emissions, pomdp.rewards)
    system = np.eye(pomdp.n_states) - pomdp.discount * pomdp.transitions.mean(axis=0)
    return pomdp.start @ np.linalg.solve(system, paid / pomdp.n_actions)


def test_public_files_have_their_sizes_and_random_policy_values(data_dir):
    with (data_dir / "pomdp/reference.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["states"]]
    assert len(rows) == 16
    for row in rows:
        pomdp = gym.make("psr_gym/POMDP-v0", path=data_dir / "pomdp" / row["file"]).unwrapped.pomdp
        found = pomdp.n_states, pomdp.n_actions, pomdp.n_observations - 1, pomdp.discount
        columns = "states", "actions", "observations", "discount", "random_policy_value"
        expected = pytest.approx([float(row[column]) for column in columns], abs=1e-6)
        assert [*found, random_policy_value(pomdp)] == expected, row["file"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ejs7.POMDP", "line 22: the O row of action 1 and state 1 sums to 1.1"),
        ("ejs7.POMDP", "'discount:' is missing"),
        ("floatreset.pomdp", "line 41: unknown keyword 'OO'"),
    ],
)
def test_malformed_public_files_are_refused_with_their_cause(data_dir, name, cause):
    with pytest.raises(ValueError, match=cause):
        read_pomdp(data_dir / "pomdp" / name)


def test_only_reset_shows_nothing_yet_and_episodes_last_100_steps(tmp_path):
    (tmp_path / "sample.POMDP").write_text(SAMPLE, encoding="utf-8")
    env = gym.make("psr_gym/POMDP-v0", path=tmp_path / "sample.POMDP")
    assert env.unwrapped.pomdp.observation_names == ("0", "1", "nothing yet")
    assert env.reset(seed=0) == (2, {})
    observations, _, _, truncated, _ = zip(*(env.step(0) for _ in range(100)), strict=True)
    assert set(observations) == {0, 1}
    assert truncated.index(True) == 99


@pytest.mark.parametrize(
    ("line", "belief"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: 0.2 0.8 0", [1, 4, 0]),
        ("start: 0 .5 +.5", [0, 1, 1]),
        ("start: 0.33333 0.33333 0.33333", [1, 1, 1]),
        ("start: 1 0 0", [1, 0, 0]),
        ("start: 1", [0, 1, 0]),
        ("start: c", [0, 0, 1]),
        ("start: a c", [1, 0, 1]),
        ("start include: 0 b b", [1, 1, 0]),
        ("start exclude : 1", [1, 0, 1]),
    ],
)
def test_every_form_of_the_start_belief(read, line, belief):
    assert np.allclose(read(f"{PREAMBLE}{line}\n{ENTRIES}").start, np.divide(belief, sum(belief)))


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32), sizes=st.tuples(*[st.integers(1, 3)] * 3))
def test_any_spelling_of_a_model_equals_a_cell_by_cell_reading(read, seed, sizes):
    generator = np.random.default_rng(seed)
    kinds = dict(zip(("actions", "states", "observations"), sizes, strict=True))
    named = {kind: generator.random() < 0.5 for kind in kinds}
    axes = {"T": ["actions", "states", "states"], "O": list(kinds)}
    axes["R"] = [*axes["T"], "observations"]
    tables = {name: np.zeros([kinds[kind] for kind in axes[name]]) for name in axes}
    start, sign = generator.dirichlet(np.ones(kinds["states"])), generator.choice([1, -1])

    def choose(*options):
        return options[generator.integers(len(options))]

    def spell(numbers):
        return [choose("{!r}", "{:.17e}", "{:+.17E}").format(float(x)) for x in np.ravel(numbers)]

    def write(name, head, values, spelling=None):
        words.append(name)
        for kind, item in zip(axes[name], head, strict=False):
            by_name = named[kind] and item != "*" and choose(True, False)
            words.extend([":", f"n-{item}_" if by_name else str(item)])
        words.extend([spelling] if spelling else spell(values))
        for index in np.ndindex(tables[name].shape):
            if all(item in ("*", at) for item, at in zip(head, index, strict=False)):
                tables[name][index] = np.asarray(values)[index[len(head) :]]

    def write_any(name, head):
        shape = tables[name].shape[len(head) :]
        if name == "R":
            return write(name, head, generator.normal(size=shape))
        rows = generator.dirichlet(np.ones(shape[-1]), shape[:-1]).clip(max=1)
        forms = [(rows, None), (np.full(shape, 1 / shape[-1]), "uniform")]
        if len(shape) == 2 and shape[0] == shape[1]:
            forms.append((np.eye(shape[0]), "identity"))
        if len(shape) == 1 and name == "T":
            forms.append((start, "reset"))
        if len(shape) == 1 and choose(True, False):
            return [write(name, [*head, column], value) for column, value in enumerate(rows)]
        return write(name, head, *choose(*forms))

    preamble = [["discount", ":", ".5"], ["values", ":", "reward" if sign > 0 else "cost"]]
    for kind, size in kinds.items():
        names = [f"n-{item}_" for item in range(size)]
        preamble.append([kind, ":", *(names if named[kind] else [str(size)])])
    words = [word for part in generator.permutation(5) for word in preamble[part]]
    words += ["start", ":", *spell(start.clip(max=1))]
    write_any("T", ["*"])
    write_any("O", ["*"])
    for name in generator.choice(list("TOR"), 12).tolist():
        length = choose(2, 3, 4) if name == "R" else choose(1, 2)
        write_any(name, [choose("*", *range(size)) for size in tables[name].shape[:length]])
    text = "".join(word + choose(" ", "\t", "\n", "\r\n", "# T: é\n") for word in words)

    pomdp = read(text.replace(" : ", ":"))
    assert np.allclose(pomdp.start, start)
    assert np.allclose(pomdp.transitions, tables["T"])
    assert np.allclose(pomdp.emissions[..., :-1], tables["O"])
    assert np.allclose(pomdp.rewards[..., :-1], sign * tables["R"])


@pytest.mark.parametrize(
    "names",
    [
        ["Cell(0,0)", "Cell(0,1)", "Cell(1,-1)"],
        ["_1_1_", "2nd", "État.b"],
        ["2", "0", "1"],
        ["1", "2", "3"],
        ["-1", "0.5", "[1,2]"],
        ["R", "T", "O"],
        ["start", "reset", "cost"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("gap", [" : ", " "], ids=["POMDPFiles.jl", "pomdp-py"])
def test_files_that_programs_write_are_read_under_their_names(read, names, gap):
    generator, listed = np.random.default_rng(0), " ".join(names)
    tables = {name: generator.dirichlet(np.ones(3), (3, 3)) for name in "TO"}
    tables["R"] = generator.normal(size=(3, 3, 3, 3))
    lines = ["discount: 0.950000", "values: reward"]
    lines += [f"{kind}: {listed}" for kind in ("states", "actions", "observations")]
    lines += ["start: 0.250000 0.750000 0.000000", "T: * : * : * 0.0"]
    for name, table in tables.items():
        for index, value in np.ndenumerate(table):
            lines.append(f"{name} : {' : '.join(names[i] for i in index)}{gap}{value:f}")
    pomdp = read("\n".join(lines))
    assert pomdp.state_names == pomdp.action_names == pomdp.observation_names[:3] == tuple(names)
    assert pomdp.start.tolist() == [0.25, 0.75, 0]
    np.testing.assert_allclose(pomdp.transitions, tables["T"], atol=2e-6)
    np.testing.assert_allclose(pomdp.emissions[..., :3], tables["O"], atol=2e-6)
    np.testing.assert_allclose(pomdp.rewards[..., :3], tables["R"], atol=1e-6)


def test_probabilities_that_arithmetic_took_past_their_range_are_read(read):
    pomdp = read(f"{PREAMBLE}{ENTRIES}T: go : a -1.1102230246251565e-16 1.0000000000000002 -0.0")
    assert pomdp.transitions[0, 0].tolist() == [0, 1, 0]


def test_long_rows_may_be_rounded_to_six_decimals(read):
    row = f"{1 / 60:f} " * 60  # Sums to 1.00002.
    preamble = PREAMBLE.replace("a b c", "60")
    pomdp = read(f"{preamble}start: {row}\nT: * : * {row}\nO: * uniform")
    np.testing.assert_allclose([pomdp.start, pomdp.transitions[1, 7]], 1 / 60)


@pytest.mark.parametrize("name", ["tiger.pomdpx", "tiger.POMDP"])
def test_pomdpx_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text("<?xml version='1.0'?>\n<pomdpx version='0.1'></pomdpx>")
    with pytest.raises(ValueError, match=rf"{name}: POMDPX \(XML\) is not supported"):
        gym.make("psr_gym/POMDP-v0", path=tmp_path / name)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("mac-roman", "\r")]
)
def test_files_saved_by_other_editors_read_the_same(read, encoding, newline):
    saved = read(SAMPLE.replace("\n", newline).encode(encoding))
    assert random_policy_value(saved) == random_policy_value(read(SAMPLE)) != 0


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.9", "1.5", "line 1: expected a number from 0 to 1, found '1.5'"),
        ("0.9", "0,9", "line 1: expected a discount from 0 to 1, found '0,9'"),
        ("reward", "gain", "line 2: expected reward or cost"),
        ("values: reward", "discount: 1", "line 2: discount is already on line 1"),
        ("values: reward", "", "line 6: 'values:' is missing"),
        ("a b c", "a b a", "line 3: 'a' is twice among the states"),
        ("a b c", "a b c // all", "line 3: expected a keyword, found '//'"),
        ("actions:", "actions", "line 4: 'actions' is among the states; is a ':' missing?"),
        ("2\nstart:", "x y\nstrat", "line 6: '0.5' is among the observations"),
        ("observations: 2", "", "line 6: 'observations:' is missing"),
        ("observations: 2", "observation: 2", "line 5: unknown keyword 'observation'"),
        ("observations: 2", "observations: 0", "line 5: expected from 1 to"),
        (".25", ".5", "line 6: the start belief sums to 1.25"),
        (": 0.5 .25 2.5e-1", " exclude: a b c", "line 6: start excludes every state"),
        ("T: * identity", "", "line 17: the T row of action stay and state a is never set"),
        ("O: * uniform", "O: * identity", "line 8: identity needs as many"),
        ("0 0. 1", "0 0.1 1", "line 11: the T row of action go and state b sums to 1.1"),
        ("0 0. 1", "0 1", "line 10: too few numbers: T takes 9 here, but has 8"),
        ("0 0. 1", "0 0 1 0", "line 12: too many numbers"),
        ("0 0. 1", "1 -1 1", "line 11: expected a number from 0 to 1"),
        ("stay : c", "stay : C", "line 13: expected one of the states, found 'C'"),
        ("b : 1 0", "b : 2 0", "line 15: index 2 is out of range for 2 observations"),
        ("+5", "1e999", "line 16: expected a finite number"),
        ("+5", "nan", "line 16: too few numbers"),
        ("R: stay : a : a", "R: stay", "line 17: expected ':' and a state"),
        ("R: stay : a : a -1 2", "start: a", "line 17: 'start' is out of place"),
    ],
)
def test_errors_name_the_line_and_the_cause(read, old, new, cause):
    with pytest.raises(ValueError, match=re.escape(f"problem.POMDP: {cause}")):
        read(SAMPLE.replace(old, new))


PIECES = [*SAMPLE.split(), "", "#", "\0", "\x1b", "9" * 5_000, "1e-999", "٣", "²", "include"]


@settings(max_examples=400)
@given(
    edits=st.dictionaries(st.integers(0, 180), st.sampled_from(PIECES), min_size=1, max_size=3),
    length=st.none() | st.integers(0, len(SAMPLE)),
)
def test_mutated_files_give_a_clear_error_or_a_playable_model(read, edits, length):
    pieces = re.split(r"(\s+)", SAMPLE)
    text = "".join(edits.get(index, piece) for index, piece in enumerate(pieces))
    try:
        env = TabularEnv(read(text[:length]))
    except ValueError as error:
        message = str(error).partition("problem.POMDP: ")[2]
        assert re.fullmatch(r"line \d+: .{10,400}", message)
        assert message.isprintable()
    else:
        env.reset(seed=0)
        assert env.step(0)[0] < env.pomdp.n_observations - 1


@pytest.mark.parametrize(
    "rest",
    [
        "states: 1000000000000 actions: 2 observations: 2",
        "states: 20000 actions: 2 observations: 2",
        "states: 100 actions: 100 observations: 20000",
        "states: 5000 actions: 2 observations: 50 T: * uniform R: 0 : 0 : 0 : 0 1",
    ],
)
def test_sizes_past_the_limits_are_refused_before_allocating(read, rest):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"line 2: .*limit"):
            read(f"discount: 1 values: cost\n{rest}")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_rewards_take_memory_only_along_axes_that_vary(read):
    strides = read(f"{PREAMBLE}{ENTRIES}R: go : b : * : * 1").rewards.strides
    assert [stride > 0 for stride in strides] == [True, True, False, False]


def test_missing_and_oversized_files_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    for name, cause in ("absent", "no such file"), ("", "no such file"), ("huge", "limit"):
        with pytest.raises(ValueError, match=cause):
            read_pomdp(tmp_path / name)
