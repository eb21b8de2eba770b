"""The default learner: the best of the others on held-out data."""

from typing import Any

from psr_gym.data.episodes import Episodes
from psr_gym.learning.likelihood import LikelihoodLearner as AutoLearner
from psr_gym.model.psr import PSR


def learn(episodes: Episodes, seed: Any = None) -> PSR:
    return AutoLearner(random_state=seed).fit(episodes).model_
