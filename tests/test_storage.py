"""Stored files. Those in stored/ must never be rewritten: users have files like them."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from psr_agents import Agent
from psr_gym import PSR, Episodes, checks, read_log, storage
from psr_gym.trackers.base import Tracker

STORED = Path(__file__).parent / "stored" / "version1"
LOADERS = {
    "episodes": Episodes.load,
    "log_episodes": Episodes.load,
    "model": PSR.load,
    "log_model": PSR.load,
    "side_by_side": Tracker.load,
    "fitted_q": Agent.load,
    "point_based": Agent.load,
    "q_network": Agent.load,
    "random_agent": Agent.load,
}


def stored(name, folder=STORED):
    return LOADERS[name](folder / f"{name}.psr")


def members(name):
    with zipfile.ZipFile(STORED / f"{name}.psr") as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def write(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in contents.items():
            archive.writestr(member, data)
    return path


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize("saved_again", [False, True])
def test_files_of_version_1_open_whole(saved_again, tmp_path):
    for name in LOADERS:
        stored(name).save(tmp_path / f"{name}.psr")
    read = {name: stored(name, tmp_path if saved_again else STORED) for name in LOADERS}
    episodes, model, log_model = read["episodes"], read["model"], read["log_model"]
    found = {
        "returns": episodes.returns(),
        "model": model.score(episodes),
        "log_model": log_model.score(read["log_episodes"]),
        "side_by_side": read["side_by_side"].transform(episodes)[7],
        "fitted_q": read["fitted_q"].q_values(model.transform(episodes)[7]),
        "point_based": read["point_based"].q_values(model.transform(episodes)[7]),
        "q_network": read["q_network"].q_values(model.transform(episodes)[7]),
        "random_agent": [read["random_agent"].act(model.resting_state) for _ in range(12)],
    }
    for name, expected in json.loads((STORED / "expected.json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-7, err_msg=name)
    assert model.origin["learner"] == "LikelihoodLearner"
    assert log_model.observation_layout.labels == [None, ["off", "on"]]
    assert episodes.action_masks.shape == (315, 4)


def test_pinned_models_and_policies_of_logs_give_their_first_results():
    folder = STORED.parent / "logs"
    expected = json.loads((folder / "expected.json").read_text())
    read = {path.stem: storage.load(path) for path in folder.glob("*.psr")}
    log = read_log(pd.DataFrame(expected.pop("log")), like=read["policy"].tracker)
    found = {
        "refined": read["refined"].predict_proba(read["episodes"])[:, 1],
        "gaussian": read["gaussian"].latent.smooth(Episodes.from_arrays([[0, 2.5, 5]]))[:, 0],
        "policy": read["policy"].action_values(log)[:, 1],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-6, err_msg=name)


def version_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("header.json"))["version"]


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    "case", sorted(STORED.parent.glob("cases/*")), ids=lambda folder: folder.name
)
def test_pinned_trackers_and_agents_give_their_first_results(case, saved_again, tmp_path):
    """Each folder's files and results come from the release that wrote its version."""
    read = {}
    for name in "episodes", "tracker", "agent":
        read[name] = storage.load(case / f"{name}.psr")
        if saved_again:
            read[name].save(tmp_path / name)
            read[name] = storage.load(tmp_path / name)
    assert case.name.startswith(f"v{version_of(case / 'tracker.psr')}-")
    expected = json.loads((case / "expected.json").read_text())
    features = read["tracker"].transform(read["episodes"])
    np.testing.assert_allclose(features, expected["features"], rtol=1e-4, atol=1e-5)
    values = [np.ravel(read["agent"].q_values(row)) for row in np.float32(expected["features"])]
    np.testing.assert_allclose(values, expected["q_values"], rtol=1e-4, atol=1e-5)
    if "observations" in expected:
        assert repr(read["episodes"][0].observations["sign"].tolist()) == expected["observations"]


@pytest.mark.parametrize("name", ["side_by_side", "q_network", "log_episodes"])
def test_any_file_opens_first_thing_in_a_process(name):
    program = "import sys, psr_gym; print(type(psr_gym.load(sys.argv[1])).__name__)"
    command = [sys.executable, "-c", program, STORED / f"{name}.psr"]
    assert subprocess.check_output(command, text=True).strip() == type(stored(name)).__name__


def test_a_file_has_the_lowest_version_that_can_hold_it(tmp_path):
    for space, version in (spaces.Discrete(2), 1), (spaces.Box(0, 1, (), int), 2):
        Episodes.from_arrays([[0, 1]], None, [[0]], observation_space=space).save(tmp_path / "file")
        assert version_of(tmp_path / "file") == version


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-7),
        spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
        spaces.MultiBinary([2, 2]),
        spaces.Box(-np.inf, 1, (), np.float32),
        spaces.Dict([("z", spaces.Discrete(2)), ("$array", spaces.Tuple([spaces.MultiBinary(2)]))]),
    ],
    ids=str,
)
def test_every_kind_of_space_survives_a_file(space, tmp_path):
    values = batch_space(space, 4)
    values.seed(0)
    values = values.sample()
    Episodes.from_arrays([values], observation_space=space).save(tmp_path / "new" / "file")
    loaded = Episodes.load(tmp_path / "new" / "file")
    assert loaded.observation_space == space
    np.testing.assert_equal(loaded[0].observations, values)


@pytest.mark.parametrize("name", ["model", "fitted_q", "episodes"])
def test_a_truncated_file_is_refused_by_name(name, tmp_path):
    whole = (STORED / f"{name}.psr").read_bytes()
    for size in np.linspace(0, len(whole) - 1, 20, dtype=int):
        (tmp_path / f"{name}.psr").write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"{name}.psr: it is cut short"):
            stored(name, tmp_path)


def test_foreign_and_newer_files_are_refused_by_name(tmp_path):
    model, path = members("model"), tmp_path / "odd.psr"
    header = model["header.json"].decode()
    for contents, cause in [
        ({"weights.npy": npy(np.ones(3))}, "not a psr-gym file"),
        ({"header.json": '{"format": "other"}'}, "not a psr-gym file"),
        ({"header.json": "[" * 100_000}, "not a psr-gym file"),
        (model | {"header.json": header.replace('"version": 1', '"version": 3')}, "upgrade"),
        (model | {"header.json": header.replace('"PSR"', '"os.system"')}, "'os.system'"),
        (model | {"0.npy": npy(np.array([print], object))}, "not of numbers"),
        (members("episodes"), "holds Episodes, not PSR"),
    ]:
        with pytest.raises(ValueError, match=f"odd.psr: .*{cause}"):
            PSR.load(write(path, contents))
    with pytest.raises(ValueError, match=r"absent\.psr: No such file"):
        PSR.load(tmp_path / "absent.psr")


def test_declared_sizes_are_checked_before_reading(tmp_path, monkeypatch):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    with pytest.raises(ValueError, match="hollow"):
        PSR.load(write(tmp_path / "hollow", members("model") | {"0.npy": stream.getvalue()}))
    model = stored("model")
    monkeypatch.setattr(checks, "MAX_ARRAY_BYTES", 100)
    for refused in lambda: stored("model"), lambda: model.save(tmp_path / "large"):
        with pytest.raises(ValueError, match=r"arrays would take .* the limit"):
            refused()


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    (path := tmp_path / "model.psr").write_bytes(b"old")

    def disk_full(*arguments, **keywords):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with pytest.raises(OSError, match="No space"):
        stored("model").save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix", reason="needs modes and named pipes")
def test_saving_keeps_a_private_file_private_and_replaces_only_files(tmp_path):
    (path := tmp_path / "model.psr").touch(0o600)
    stored("model").save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    for other in tmp_path / "pipe", tmp_path:
        with pytest.raises(ValueError, match="not a file"), storage.atomic_path(other):
            pass


def changed_arrays(array):
    yield from (array[:-1], array[:0], array[..., :-1], array[None], array[::-1], array[0])
    yield from (array.astype(">f8"), array.astype(np.float16), array.astype(bool))
    yield np.zeros_like(array)
    for value, place in (-1, 0), (-5, -1), (10**6, 0), (30_000, -1), (np.nan, 0):
        changed = array.astype(type(value * array.flat[0].item()))
        changed.flat[place] = value
        yield changed


def changed_values(value):
    """Every copy of a JSON value in which one part is something else, or is left out."""
    yield from (None, -1, 10**6, "text", [], {})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in changed_values(value[key]):
                changed = value.copy()
                changed[key] = part
                yield changed
            changed = value.copy()
            del changed[key]
            yield changed


def mutations(name):
    contents = members(name)
    for header in changed_values(json.loads(contents["header.json"])):
        yield contents | {"header.json": json.dumps(header)}
    for member in sorted(contents.keys() - {"header.json"}):
        array = np.load(io.BytesIO(contents[member]))
        if array.size:
            yield from (contents | {member: npy(changed)} for changed in changed_arrays(array))


def use(loaded, episodes, state):
    if isinstance(loaded, Agent):
        loaded.act(state)
    elif isinstance(loaded, Episodes):
        assert len(list(loaded[::-1])) == len(loaded.returns())
    else:
        assert np.isfinite(loaded.transform(episodes)).all()
        np.testing.assert_allclose(loaded.predict_proba(episodes).sum(axis=1), 1)
        assert np.isfinite([loaded.score(episodes), *loaded.expected_rewards()]).all()
        assert loaded.sample(3, seed=0).n_steps == 3


def try_mutations(name, folder):
    episodes = stored("log_episodes" if "log" in name else "episodes")[:1]
    state, n_refused = stored("model").resting_state, 0
    for contents in mutations(name):
        try:
            loaded = LOADERS[name](write(folder / "mutated.psr", contents))
        except ValueError as error:
            assert "mutated.psr" in str(error)
            n_refused += 1
            continue
        try:
            use(loaded, episodes, state)
        except ValueError as error:  # It may be a sound model of other spaces.
            assert any(word in str(error) for word in ("space", "column"))
    assert n_refused > 100


@pytest.mark.slow
def test_mutated_files_are_refused_or_sound(tmp_path):
    """In a process of its own, whose kernels check every index, so that no stray read hides."""
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, __file__, tmp_path], env=os.environ | checked, check=True)


if __name__ == "__main__":
    for name in "model", "log_model", "episodes", "fitted_q", "point_based":
        try_mutations(name, Path(sys.argv[1]))
