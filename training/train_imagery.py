"""Trains the bundled imagery model."""

from pathlib import Path

from . import command_line
from .imagery_recipe import train_imagery_model


def main() -> None:
    parser = command_line.create_parser(__doc__, minutes=120, learning_rate=1.5e-3)
    command_line.add_start_option(parser)
    command_line.add_dataset_options(parser)
    parser.add_argument("--teacher", type=Path, help="teacher.pt from train_teacher, to blend its labels in")
    arguments = parser.parse_args()
    train_imagery_model(
        command_line.prepare_run_scenes(arguments),
        command_line.get_run_options(arguments),
        initial_model_path=arguments.start,
        teacher_path=arguments.teacher,
    )


if __name__ == "__main__":
    main()
