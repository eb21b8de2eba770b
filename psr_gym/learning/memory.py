"""A whole memory from episodes: a PSR, and the history that it misses."""

from psr_gym.data.episodes import Episodes
from psr_gym.learning.default import learn
from psr_gym.learning.history.selection import HistoryLearner
from psr_gym.learning.linear.kalman import KalmanLearner
from psr_gym.learning.samples import FEW_VALUES
from psr_gym.model.psr import PSR
from psr_gym.model.with_history import PSRWithHistory
from psr_gym.trackers.side_by_side import SideBySide


def learn_memory(episodes: Episodes, seed: int | None = None) -> PSR:
    """`learn`'s model. It comes with a history if that predicts what the model does not, or if
    there are measurements, which the model knows only by their clusters."""
    model, per_action = learn(episodes, seed), episodes.action_layout.n <= FEW_VALUES
    filters = [*filter(None, [KalmanLearner(random_state=seed).fit(episodes).tracker_])]
    learner = HistoryLearner(per_action=per_action, random_state=seed)
    history = learner.fit(episodes, beside=[model, *filters]).tracker_
    if not learner.selected_ and episodes.observation_layout.sizes.all():
        return model
    return PSRWithHistory.of(model, SideBySide([history, *filters]) if filters else history)
