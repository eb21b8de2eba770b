"""The checkpoints inside the folder of `psr-gym run`, and when a run resumes from them."""

import json
import shutil
from pathlib import Path
from typing import Any

from psr_gym.storage import atomic_path

_FREE = ("steps", "episodes", "seconds")  # These may change when a run is resumed.


def record_path(out: Path) -> Path:
    """The file that says whose checkpoints these are."""
    return out / "checkpoint" / "job.json"


class Workspace:
    """Keeps the checkpoints of an unfinished run with the same settings, or of a finished one
    with fewer steps. Any others are cleared, so that running a command again learns again."""

    def __init__(self, out: Path, settings: dict[str, Any], afresh: bool) -> None:
        self._path, self._settings = record_path(out), settings
        self.folder = self._path.parent
        if self._path.exists() and (afresh or not self._resumes()):
            for earlier in self.folder.glob("*/state.json"):
                earlier.unlink()  # First, so that a checkpoint is never partly there.
                shutil.rmtree(earlier.parent)
        self.finish(0)

    def finish(self, steps: int) -> None:
        """Note the steps of the finished run; 0 while it is under way."""
        with atomic_path(self._path) as temporary:
            temporary.write_text(json.dumps({"settings": self._settings, "finished": steps}))

    def _resumes(self) -> bool:
        earlier, steps = json.loads(self._path.read_bytes()), self._settings["steps"]
        fixed = self._settings.keys() - _FREE
        is_same = all(earlier["settings"].get(name) == self._settings[name] for name in fixed)
        return is_same and steps > earlier["finished"] and steps >= earlier["settings"]["steps"]
