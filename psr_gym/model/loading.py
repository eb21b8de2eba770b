"""Opening a stored tracker of any kind."""

from psr_gym.model import psr as psr  # Each kind registers itself when it is imported.
from psr_gym.model import side_by_side as side_by_side
from psr_gym.model import visits as visits
from psr_gym.model import window as window
from psr_gym.model.tracker import Tracker
from psr_gym.storage import FilePath


def load_tracker(model: Tracker | FilePath) -> Tracker:
    """The tracker itself, or the one stored at a path."""
    return model if isinstance(model, Tracker) else Tracker.load(model)
