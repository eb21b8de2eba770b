"""Passes over a hidden Markov model, given how well each state explains each position.

`transitions` is (actions, states, states), and one matrix may serve all actions. At a reset, whose
action is negative, the row of `likelihoods` also holds the distribution of the first state.
"""

import numpy as np

from psr_gym.jit import kernel

_LEAST = 1e-250  # A position whose every state is less likely than this rules out its past.


@kernel
def smooth(
    transitions: np.ndarray, actions: np.ndarray, likelihoods: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each position's states given all of its episode, the expected counts of the transitions,
    and the log-likelihood."""
    n_states, last = likelihoods.shape[1], len(transitions) - 1
    beliefs, totals = np.zeros(likelihoods.shape), np.zeros(len(actions))
    log_likelihood = 0.0
    for at in range(len(actions)):
        action, total = min(actions[at], last), 0.0
        if action >= 0:
            for source in range(n_states):
                share = beliefs[at - 1, source]
                for state in range(n_states * (share > 0)):
                    beliefs[at, state] += share * transitions[action, source, state]
            for state in range(n_states):
                beliefs[at, state] *= likelihoods[at, state]
                total += beliefs[at, state]
        if total > _LEAST:
            totals[at] = total
        else:  # It starts anew, and a total of 0 says so to the backward pass.
            beliefs[at] = likelihoods[at] + _LEAST
            total = beliefs[at].sum()
        for state in range(n_states):
            beliefs[at, state] /= total
        log_likelihood += np.log(max(totals[at] if action >= 0 else total, _LEAST))

    counts, future, pull = np.zeros(transitions.shape), np.ones(n_states), np.empty(n_states)
    for at in range(len(actions) - 1, -1, -1):
        action = min(actions[at], last)
        for state in range(n_states):
            beliefs[at, state] *= future[state]
            pull[state] = likelihoods[at, state] * future[state] / max(totals[at], _LEAST)
            future[state] = 1
        for source in range(n_states * (totals[at] > 0)):
            total, share = 0.0, beliefs[at - 1, source]
            for state in range(n_states * (share > 0)):
                total += transitions[action, source, state] * pull[state]
                counts[action, source, state] += share * pull[state]
            future[source] = total
    return beliefs, counts * transitions, log_likelihood


@kernel
def likeliest_path(
    transitions: np.ndarray, actions: np.ndarray, likelihoods: np.ndarray
) -> np.ndarray:
    """Viterbi's algorithm."""
    n_states = likelihoods.shape[1]
    sources, path = np.zeros(likelihoods.shape, np.int32), np.empty(len(actions), np.int64)
    best, scores = np.zeros(n_states), np.zeros(n_states)
    for at in range(len(actions)):
        action, scores[:] = min(actions[at], len(transitions) - 1), 0
        for source in range(n_states * (action >= 0)):
            for state in range(n_states * (best[source] > 0)):
                score = best[source] * transitions[action, source, state] * likelihoods[at, state]
                if score > scores[state]:
                    scores[state], sources[at, state] = score, source
        if scores.max() <= _LEAST:
            scores[:], sources[at] = likelihoods[at] + _LEAST, best.argmax()
        best[:] = scores / scores.max()
    state = int(best.argmax())
    for at in range(len(actions) - 1, -1, -1):
        path[at], state = state, sources[at, state]
    return path
