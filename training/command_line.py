"""The command-line options that the three training commands have in common."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from .data.datasets import DATASETS
from .data.preparation import prepare_scenes
from .run_loop import RunOptions

RENDERED_SCENE_COUNT = 3000


def create_parser(description: str | None, minutes: float, learning_rate: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory that contains imagery/train and lidar/train")
    parser.add_argument("run", type=Path, help="the output directory; a checkpoint in it is resumed")
    parser.add_argument("--minutes", type=float, default=minutes, help="total training time, including resumed runs")
    parser.add_argument("--learning-rate", type=float, default=learning_rate)
    return parser


def add_start_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--start", type=Path, help="an ONNX file from this trainer to initialize the weights from")


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--without", nargs="*", default=[], choices=list(DATASETS), help="data sets to exclude")
    parser.add_argument("--scenes", type=Path, help="the cache of encoded scenes; by default RUN/scenes")
    parser.add_argument(
        "--rendered-scenes", type=int, default=RENDERED_SCENE_COUNT, help="the number of scenes to render"
    )


def prepare_run_scenes(arguments: argparse.Namespace) -> Mapping[str, list[Path]]:
    return prepare_scenes(
        arguments.data,
        arguments.scenes or arguments.run / "scenes",
        excluded_names=arguments.without,
        rendered_scene_count=arguments.rendered_scenes,
    )


def get_run_options(arguments: argparse.Namespace) -> RunOptions:
    return RunOptions(directory=arguments.run, minutes=arguments.minutes, learning_rate=arguments.learning_rate)
