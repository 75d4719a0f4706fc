"""`python -m glmmsim`."""

from glmmsim.cli import main

if __name__ == "__main__":
    main()
