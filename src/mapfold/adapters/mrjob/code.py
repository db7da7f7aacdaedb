"""Gives a task its job object. mrjob has two ways, and scripts rely on the one that they were written for.

Its inline runner uses the class as the driver has it. Its other runners start the script again for each task.
"""

from __future__ import annotations

import ast
import linecache
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, chdir
from functools import reduce
from importlib import import_module
from importlib.util import decode_source
from io import StringIO
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
from mrjob.job import MRJob

from mapfold.extension import can_ship, is_users_own

_ENVIRONMENT_READERS = frozenset({"jobconf_from_env", "environ", "getenv"})
_MISSING = object()
_driver_classes: dict[int, type] = {}


class DriverClass(NamedTuple):
    """Loads the driver's own class, for tasks in the driver's process, which then share its globals."""

    identity: int

    def load(self, arguments: list[str], restore: ExitStack) -> Any:
        return _driver_classes[self.identity](arguments)


class PickledClass(NamedTuple):
    """Loads a class that travelled by value, with the globals that it uses."""

    job_class: type
    modules: Mapping[str, Mapping[str, Any]]  # What pickle and inspect will look for in the modules that define it.

    def load(self, arguments: list[str], restore: ExitStack) -> Any:
        for name, attributes in self.modules.items():
            replace_items(vars(import_module(name)), attributes, restore)
        return self.job_class(arguments)


class JobScript(NamedTuple):
    """Loads the job by running its script again."""

    name: str  # In the task's folder.
    origin: str
    class_name: str
    package: str | None
    as_main: bool
    home: str | None  # If it is to load as it did in the driver: from its own place, and with this current folder.

    def load(self, arguments: list[str], restore: ExitStack) -> Any:
        """Runs the script up to the point where it would start its job."""
        module = ModuleType("__main__" if self.as_main else "__mrjob_task__")
        is_at_home = self.home is not None and os.path.isdir(self.home) and os.path.exists(self.origin)
        module.__file__, module.__package__ = self.origin if is_at_home else os.path.abspath(self.name), self.package
        replace_items(sys.modules, {"__main__": module, module.__name__: module}, restore)
        replace_items(vars(sys), {"argv": [self.name, *arguments]}, restore)
        source = Path(self.name).read_bytes()
        code = compile(source, self.origin, "exec", dont_inherit=True)
        if not os.path.exists(self.origin):  # The compiler needs the source on other machines too.
            lines = StringIO(decode_source(source)).readlines()
            replace_items(linecache.cache, {self.origin: (len(source), None, lines, self.origin)}, restore)
        with chdir(self.home if self.home and is_at_home else "."), ExitStack() as loading:
            replace_methods(loading, execute=_stop, make_runner=_stop)
            try:
                exec(code, vars(module))
            except _Started as started:
                job = started.args[0]
                if type(job).__qualname__ == self.class_name:
                    return job if job._cl_args == arguments else type(job)(arguments)
        job_class: Any = reduce(getattr, self.class_name.split("."), module)
        return job_class(arguments)


JobCode = DriverClass | PickledClass | JobScript


class _Started(BaseException):
    pass


def _stop(job: Any) -> None:
    raise _Started(job)


def replace_methods(restore: ExitStack, **methods: Any) -> None:
    """Replaces methods of MRJob until `restore` closes, since it offers no other way to bring a runner of one's own."""
    for name, method in methods.items():
        restore.callback(setattr, MRJob, name, vars(MRJob)[name])
        setattr(MRJob, name, method)


def replace_items(mapping: Any, items: Mapping[str, Any], restore: ExitStack) -> None:
    """Sets these items of the mapping until `restore` closes."""
    for name, value in items.items():
        if (before := mapping.get(name, _MISSING)) is _MISSING:
            restore.callback(mapping.pop, name, None)
        else:
            restore.callback(mapping.__setitem__, name, before)
        mapping[name] = value


def code_for(job: Any, script_name: str, runs_here: bool, restore: ExitStack) -> JobCode:
    """Chooses, in the driver, how tasks will load the job. The result is good until `restore` closes."""
    job_class, module = type(job), sys.modules[type(job).__module__]
    origin = os.path.abspath(job.mr_job_script())
    # A driver in the job's own file must not run again. It is known by giving the job arguments of its own.
    as_main = module.__name__ != "__main__" or job._cl_args == sys.argv[1:]
    script = JobScript(script_name, origin, job_class.__qualname__, module.__package__, as_main, None)
    if job.options.runner not in (None, "inline"):
        return script
    script = script._replace(home=os.getcwd())
    if job.options.runner is None and _reads_environment(ast.parse(Path(origin).read_bytes())):
        return script
    if runs_here:
        replace_items(_driver_classes, {id(job_class): job_class}, restore)  # type: ignore[dict-item]
        return DriverClass(id(job_class))
    own = {base.__module__: sys.modules[base.__module__] for base in job_class.__mro__}
    own = {name: found for name, found in own.items() if is_users_own(getattr(found, "__file__", os.__file__))}
    for name in own.keys() - {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
        cloudpickle.register_pickle_by_value(own[name])
        restore.callback(cloudpickle.unregister_pickle_by_value, own[name])
    copy = PickledClass(job_class, {name: _findable(found) for name, found in {module.__name__: module, **own}.items()})
    # What cannot travel, such as an open connection, each task must make for itself.
    return copy if can_ship(copy) else script


def _findable(module: ModuleType) -> dict[str, Any]:
    own = {n: item for n, item in vars(module).items() if isinstance(item, type) and item.__module__ == module.__name__}
    return {"__file__": module.__file__} | own


def _reads_environment(node: ast.AST) -> bool:
    """Tells whether a script reads variables as it loads. It must then run again to see a task's jobconf."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return _reads_environment(node.args)
    if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test):
        return False
    name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None
    return name in _ENVIRONMENT_READERS or any(map(_reads_environment, ast.iter_child_nodes(node)))


def run_in_this_process(pickle_path: str, arguments: Sequence[str]) -> None:
    """Runs a job that needs a process of its own. The job reads standard input and writes standard output."""
    code: JobCode = pickle.loads(Path(pickle_path).read_bytes())
    code.load(list(arguments), ExitStack()).execute()
