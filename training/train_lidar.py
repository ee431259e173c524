"""Trains the bundled LiDAR model."""

from . import command_line
from .lidar_recipe import train_lidar_model


def main() -> None:
    parser = command_line.create_parser(__doc__, minutes=25, learning_rate=5e-3)
    command_line.add_start_option(parser)
    arguments = parser.parse_args()
    train_lidar_model(arguments.data, command_line.get_run_options(arguments), initial_model_path=arguments.start)


if __name__ == "__main__":
    main()
