"""Determination of the compiled modules that a solution's build must make."""

from harness.git.changes import FileChanges
from harness.oracles.test_runner import TestRunner
from harness.workspace.extension_modules import ExtensionModule, list_built_extension_paths, probe_extension_modules


def find_required_extension_modules(
    test_runner: TestRunner, reference_changes: FileChanges
) -> tuple[ExtensionModule, ...]:
    """Return the modules that `build` makes both on the base and under `reference_changes`.

    A module that the reference patch adds or removes is not required. Raise `PreparationError` if the base's build
    fails.
    """
    paths = list_built_extension_paths(test_runner.workspace_factory, test_runner.start)
    if not paths:
        return ()

    with test_runner.workspace_factory.open_workspace(test_runner.start) as workspace:
        base_modules = {module.path: module for module in probe_extension_modules(workspace, paths)}
    with test_runner.fork(reference_changes) as fork:
        reference_modules = probe_extension_modules(fork.workspace, list(base_modules))
    return tuple(
        module if module == base_modules[module.path] else ExtensionModule(path=module.path)
        for module in reference_modules
    )
