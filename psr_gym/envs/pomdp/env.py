"""The environment that a .POMDP file describes."""

from os import PathLike

from psr_gym.envs.pomdp.reader import read_pomdp
from psr_gym.envs.tabular import TabularEnv


class POMDPFileEnv(TabularEnv):
    """An environment that simulates a problem file in Cassandra's `.POMDP` format.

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
    `gymnasium.make("psr_gym/POMDP-v0", ...)` passes its keywords to the constructor.

    Args:
        path: The `.POMDP` file to read. It must be given.
        render_mode: `"ansi"` for text or `"rgb_array"` for pictures. None renders nothing.

    Attributes:
        pomdp: The file's model as a `POMDP`, which `PSR.from_pomdp` takes.

    Raises:
        ValueError: If the file is missing, too large or malformed. For a malformed file, the
            message names the line.

    Examples:
        >>> from pathlib import Path
        >>> lines = [
        ...     "discount: 0.9",
        ...     "values: reward",
        ...     "states: shut open",
        ...     "actions: wait push",
        ...     "observations: dark light",
        ...     "T: wait identity",
        ...     "T: push : * : open 1",
        ...     "O: * 0.9 0.1 0.2 0.8",
        ...     "R: wait : open : * : * 1",
        ... ]
        >>> with Path("door.POMDP").open("w") as file:
        ...     for line in lines:
        ...         print(line, file=file)
        >>> env = gym.make("psr_gym/POMDP-v0", path="door.POMDP")
        >>> env.unwrapped.pomdp.observation_names
        ('dark', 'light', 'nothing yet')
    """

    def __init__(
        self, path: str | PathLike[str] | None = None, render_mode: str | None = None
    ) -> None:
        if not isinstance(path, str | PathLike):
            raise ValueError(f"path must name a .POMDP file, not {path!r}")
        super().__init__(read_pomdp(path), render_mode)
