"""The height contest's command line: python scorer.py -o OUTPUT -g TRUTH"""

import runpy
from pathlib import Path

if __name__ == "__main__":
    if not __package__:
        runpy.run_path(str(Path(__file__).resolve().parent / "engine/runtime/bootstrap.py"))["register"]()
    from massing.engine.cli import scorer

    scorer()
