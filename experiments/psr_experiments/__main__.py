"""`python -m psr_experiments` is the psr-gym command."""

from psr_experiments.cli.app import main

if __name__ == "__main__":
    raise SystemExit(main())
