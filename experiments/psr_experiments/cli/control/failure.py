"""How an environment's own exception reaches the user."""


class EnvironmentFailedError(Exception):
    """Carries an environment's exception past Typer and `main`, which take some for bad input."""
