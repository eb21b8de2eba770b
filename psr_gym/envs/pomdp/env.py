"""The environment that a .POMDP file describes."""

from os import PathLike

from psr_gym.envs.pomdp.reader import read_pomdp
from psr_gym.envs.tabular import TabularEnv


class POMDPFileEnv(TabularEnv):
    """A problem in Cassandra's .POMDP format.

    ## Description
    The file's model is available as `pomdp`, with its names and its discount.

    ## Actions
    `Discrete`, in the file's order.

    ## Observations
    `Discrete`: the file's observations, then one that means "nothing yet".

    ## Rewards
    The file's `R` entries, negated if it says `values: cost`.

    ## Start
    A state from the file's start belief. `reset` shows "nothing yet", which no step does.

    ## End
    Truncation after 100 steps. The format has no terminal states.

    ## Arguments
    - `path`: the file.
    """

    def __init__(
        self, path: str | PathLike[str] | None = None, render_mode: str | None = None
    ) -> None:
        if not isinstance(path, str | PathLike):
            raise ValueError(f"path must name a .POMDP file, not {path!r}")
        super().__init__(read_pomdp(path), render_mode)
