"""Carrying a user's own methods into a worker, which is a new process that knows only the built-in ones."""

import importlib
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from s3t.messages import S3TError
from s3t.method.registry import BUILT_IN, METHODS
from s3t.storage.files import Json

SCRIPT_IN_WORKER = "_s3t_script"  # a name other than __main__, so that the script's `if __name__` block doesn't run
UNGUARDED_SCRIPT = "Workers import your script for its method. Start its work under `if __name__ == '__main__':`."


def locate_methods(names: Iterable[str]) -> Json:
    """Where another process finds those of these methods that aren't built in. It is empty if all are."""
    modules: list[str] = []
    script = None
    for name in sorted(set(names) - BUILT_IN):
        module = sys.modules[METHODS[name].__module__]
        file = Path(getattr(module, "__file__", ""))
        if module.__spec__ is not None:
            modules.append(module.__spec__.name)
        elif file.is_file():  # a script that was run by its path has no name to be imported by
            script = str(file.resolve())
        else:
            raise S3TError(
                f"Workers can't load the method '{name}', which is in no file. Put it in one, and import it."
            )
    if not modules and not script:
        return {}
    return {"path": [str(Path(folder).resolve()) for folder in sys.path], "modules": modules, "script": script}


def import_methods(location: Json) -> None:
    """Register the methods that `locate_methods` found in the process that started this one."""
    sys.path[:0] = location["path"]
    for module in location["modules"]:
        importlib.import_module(module)
    if location["script"]:
        script = ModuleType(SCRIPT_IN_WORKER)
        sys.modules[SCRIPT_IN_WORKER] = script
        script.__file__ = location["script"]
        try:
            SourceFileLoader(SCRIPT_IN_WORKER, location["script"]).exec_module(script)
        except SystemExit:  # it ran a command line
            raise S3TError(UNGUARDED_SCRIPT) from None


def refuse_study_in_worker() -> None:
    """A script that starts its study as it is imported would start it again in every worker."""
    if SCRIPT_IN_WORKER in sys.modules:
        raise S3TError(UNGUARDED_SCRIPT)
