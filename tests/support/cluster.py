"""Run a command with an isolated two-node Ray cluster: python -m tests.support.cluster DIR COMMAND...

Both run in new network and PID namespaces, so Ray has no network access and no process outlives the command.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

NODE_NUMBERS = (1, 2)
_UNSHARE_OPTIONS = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def wrap_with_ray_cluster(directory, command):
    """Return an argv that runs `command` with a cluster, whose address is in $BAKEOFF_TEST_RAY.

    The nodes' caches are `directory`/cache-1 and `directory`/cache-2.
    """
    user_options = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    setup = ["sh", "-c", 'ip link set lo up && setpriv --inh-caps=-all --ambient-caps=-all "$@"; exit $?', "sh"]
    launcher = [sys.executable, "-P", __file__, "--inside", directory]
    return ["unshare", *user_options, *_UNSHARE_OPTIONS, *setup, *launcher, *command]


def get_node_cache_directory(directory, number):
    """Return the BAKEOFF_CACHE of node `number` in a cluster that was started with `directory`."""
    return Path(directory, f"cache-{number}")


def find_node_processes(directory, number):
    """Return the processes of node `number`, which are identified by their BAKEOFF_CACHE."""
    cache = str(get_node_cache_directory(directory, number))
    processes = psutil.process_iter(["environ"])
    return [process for process in processes if (process.info["environ"] or {}).get("BAKEOFF_CACHE") == cache]


def _run_with_cluster(directory, command):
    """Start the nodes, run `command`, and return its exit code. The caller must be in the new namespaces."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"expected only the loopback interface, but found {interfaces}"

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:  # Ray needs short socket paths
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # stops Ray's cloud metadata queries
        ray_env = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        ray_env["RAY_health_check_period_ms"] = "300"  # By default, detecting a killed node takes 15 seconds.
        os.environ.update(ray_env, HOME=home, RAY_TMPDIR=home)
        from ray.cluster_utils import Cluster  # lazy: Ray reads the variables above on import

        cluster = Cluster(shutdown_at_exit=False)
        driver_env = dict(os.environ)
        for number in NODE_NUMBERS:
            os.environ["BAKEOFF_CACHE"] = str(get_node_cache_directory(directory, number))
            cluster.add_node(num_cpus=2, memory=8 * 1024**3, include_dashboard=False)
        cluster_env = {"BAKEOFF_TEST_RAY": cluster.address, "RAY_AUTH_MODE": "token"}
        return subprocess.run(command, env=driver_env | cluster_env).returncode


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        sys.exit(_run_with_cluster(sys.argv[2], sys.argv[3:]))
    sys.exit(subprocess.run(wrap_with_ray_cluster(sys.argv[1], sys.argv[2:])).returncode)
