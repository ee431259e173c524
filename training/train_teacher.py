"""Trains the teacher that writes pseudo-labels for the imagery model. It needs a GPU."""

from . import command_line
from .imagery_recipe import train_teacher_model


def main() -> None:
    parser = command_line.create_parser(__doc__, minutes=5.5, learning_rate=1e-3)
    command_line.add_dataset_options(parser)
    arguments = parser.parse_args()
    train_teacher_model(command_line.prepare_run_scenes(arguments), command_line.get_run_options(arguments))


if __name__ == "__main__":
    main()
