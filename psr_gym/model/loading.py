"""Opening a stored tracker of any kind."""

from psr_gym.model import psr as psr  # Each kind registers itself when it is imported.
from psr_gym.storage import FilePath
from psr_gym.trackers import side_by_side as side_by_side
from psr_gym.trackers import visits as visits
from psr_gym.trackers import window as window
from psr_gym.trackers.base import Tracker


def load_tracker(model: Tracker | FilePath) -> Tracker:
    """The tracker itself, or the one stored at a path."""
    return model if isinstance(model, Tracker) else Tracker.load(model)
