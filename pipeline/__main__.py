import sys

from pipeline.cli import main

if __name__ == "__main__":  # Worker processes import this module again.
    sys.exit(main())
