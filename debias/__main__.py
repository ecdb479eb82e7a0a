"""`python -m debias`."""

from debias.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
