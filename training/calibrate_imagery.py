"""Fits an imagery model's thresholds and height interval on the validation scenes."""

import argparse
from pathlib import Path

from .calibration import calibrate_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains imagery/train")
    parser.add_argument("model", type=Path, help="an ONNX file from train_imagery")
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    arguments = parser.parse_args()
    calibrate_model(arguments.data, arguments.model, arguments.output)


if __name__ == "__main__":
    main()
