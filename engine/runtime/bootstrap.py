"""Makes the checkout importable as `massing`, whatever its name. As a script, runs one of its modules."""

import importlib.util
import runpy
import sys
from pathlib import Path
from typing import Any

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
ROOT = SCRIPT_DIRECTORY.parents[1]


def register_package() -> None:
    # Python puts a script's directory first on sys.path, where our modules could shadow others.
    sys.path[:] = [directory for directory in sys.path if Path(directory).resolve() not in (ROOT, SCRIPT_DIRECTORY)]
    spec: Any = importlib.util.spec_from_file_location("massing", ROOT / "__init__.py")
    package = importlib.util.module_from_spec(spec)
    sys.modules["massing"] = package
    spec.loader.exec_module(package)
    if error_message := package.get_python_version_error():
        sys.exit(error_message)


if __name__ == "__main__":
    register_package()
    for module in importlib.import_module("massing.engine.runtime.dependencies").PRELOADED_MODULES:
        importlib.import_module(module)
    runpy.run_module(f"massing.{sys.argv.pop(1)}", run_name="__main__")
