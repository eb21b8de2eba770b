"""A whole memory from episodes: a PSR, and the history that it misses."""

from psr_gym.data.episodes import Episodes
from psr_gym.learning.auto import learn
from psr_gym.learning.history.selection import HistoryLearner
from psr_gym.learning.samples import FEW_VALUES
from psr_gym.model.psr import PSR
from psr_gym.model.with_history import PSRWithHistory


def learn_memory(episodes: Episodes, seed: int | None = None) -> PSR:
    """`learn`'s model. It comes with a history if that predicts what the model does not, or if
    there are measurements, which the model knows only by their clusters."""
    model, per_action = learn(episodes, seed), episodes.action_layout.n <= FEW_VALUES
    learner = HistoryLearner(per_action=per_action, random_state=seed).fit(episodes, beside=[model])
    if not learner.selected_ and episodes.observation_layout.sizes.all():
        return model
    return PSRWithHistory.of(model, learner.tracker_)
