"""Name resolution for measured columns that are appended to the fields of an input layer."""

from collections.abc import Iterator, Sequence
from itertools import count

MAX_SHAPEFILE_FIELD_LENGTH = 10
PREVIOUS_SUFFIX = "_previous"
# Saved models may read the measurement under this name, which it had whenever the input had a `height` field.
LEGACY_HEIGHT_FIELD = "height_2"


def rename_colliding_fields(
    input_names: Sequence[str], new_names: Sequence[str], *, max_length: int | None = None
) -> list[str]:
    """Return `input_names`, renamed so that each of `new_names` is free. No field is dropped.

    Names are compared case-insensitively, after truncation to `max_length`. A colliding `height` becomes
    `height_previous`, and an existing `height_previous` becomes the first free name from `height_previous_2` on.
    """

    def get_key(name: str) -> str:
        return name[:max_length].lower()

    def generate_names(base_name: str) -> Iterator[str]:
        yield base_name[:max_length]
        for number in count(2):
            suffix = f"_{number}"
            yield base_name[: max_length - len(suffix) if max_length else None] + suffix

    output_names = list(input_names)
    used_keys = {get_key(name) for name in new_names}
    pending = dict(enumerate(input_names))

    def assign_name(index: int, base_name: str, reserved_keys: set[str]) -> None:
        output_names[index] = next(name for name in generate_names(base_name) if get_key(name) not in reserved_keys)
        used_keys.add(get_key(output_names[index]))
        del pending[index]

    for new_name in new_names:
        for index, name in list(pending.items()):
            if name.lower() in (new_name.lower(), get_key(new_name)):
                assign_name(index, new_name + PREVIOUS_SUFFIX, used_keys)
    for index, name in list(pending.items()):
        if get_key(name) in used_keys:
            assign_name(index, name, used_keys | {get_key(other) for other in pending.values()})
    return output_names
