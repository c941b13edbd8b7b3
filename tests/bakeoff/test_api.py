"""The Python API."""

import subprocess
import sys

import pytest

import bakeoff

IMPORT_SIDE_EFFECT_SCRIPT = """
import csv, gc, logging, os, resource, signal, sys, warnings

def read_settings():
    return {
        "csv": csv.field_size_limit(),
        "gc": (gc.isenabled(), gc.get_threshold()),
        "environment": dict(os.environ),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "signals": (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
        "recursion": sys.getrecursionlimit(),
    }

before = read_settings()
from bakeoff import *
after = read_settings()
print([name for name in before if before[name] != after[name]])
"""


@pytest.mark.parametrize("name", bakeoff.__all__)
def test_package_exports_each_public_name(name):
    assert getattr(bakeoff, name).__name__ == name


def test_package_raises_attribute_error_for_an_unknown_name():
    assert not hasattr(bakeoff, "Trial")


def test_plan_rejects_a_rate_above_1():
    with pytest.raises(bakeoff.BakeoffError, match="rate"):
        bakeoff.plan(rate=50)


@pytest.mark.slow
def test_import_changes_no_process_wide_setting():
    assert subprocess.check_output([sys.executable, "-c", IMPORT_SIDE_EFFECT_SCRIPT], text=True) == "[]\n"
