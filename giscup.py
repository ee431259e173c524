"""The GIS Cup 2022 command line: python giscup.py input.laz output.json"""

import runpy
from pathlib import Path

if __name__ == "__main__":
    if not __package__:
        runpy.run_path(str(Path(__file__).resolve().parent / "engine/runtime/bootstrap.py"))["register_package"]()
    from massing.engine.cli import run_giscup

    run_giscup()
