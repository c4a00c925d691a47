"""The settings of the whole process, which a command may make and the library may not."""

import stratagp


def start_runtime(trains: bool = True) -> None:
    stratagp.use_cache()
    if trains:
        stratagp.use_cpus()
