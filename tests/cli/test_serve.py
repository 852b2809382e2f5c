import re
import signal
import subprocess

import pytest
import requests

from proxy.supervisor.host import available_cpus
from proxy.supervisor.release import IS_COMPILED
from tests.support.processes import Server, free_port, has_ended, ringproxy_command, wait_until
from tests.support.proxy import Proxy, ringproxy


class Command(Server):
    def __init__(self, *arguments):
        super().__init__()
        self.admin = f"127.0.0.1:{free_port()}"
        self.arguments = [*arguments, "--listen", self.address, "--admin", self.admin]

    def command(self):
        return ringproxy_command(*self.arguments)

    def is_ready(self):
        return "listening on" in self.log


def test_check_accepts_a_good_file_and_explains_a_bad_one(tmp_path):
    (tmp_path / "good.yml").write_text("nodes: [127.0.0.1:1]")
    (tmp_path / "bad.yml").write_text("nodes: [{address: 127.0.0.1:1, weight: 0}]")
    assert ringproxy("check", "good.yml", cwd=tmp_path)[0] == 0
    assert ringproxy("check", "bad.yml", cwd=tmp_path) == (
        2,
        "ringproxy: bad.yml: nodes[0].weight: must be greater than 0\n",
    )


def test_serve_needs_only_flags_and_ignores_packages_in_the_working_directory(run, addresses):
    serve = Command("serve", "--node", f"a={addresses[0]}", "--workers", 1)
    (serve.directory / "config.py").write_text("raise SystemExit('the wrong config')")
    run(serve)
    assert requests.get(serve.url, timeout=10).text == addresses[0].split(":")[1]


def test_a_port_in_use_is_an_error_even_if_another_ringproxy_has_it(run, tmp_path):
    proxy = run(Proxy(workers=2))
    free = f"127.0.0.1:{free_port()}"
    status, output = ringproxy(
        "serve", "--listen", proxy.address, "--admin", free, "--workers", 2, cwd=tmp_path
    )
    assert status == 1
    assert f"listen: cannot listen on {proxy.address}: Address already in use" in output


def test_the_demo_works_as_it_says_and_ctrl_c_leaves_nothing_behind(run):
    demo = run(Command("demo"))
    wait_until(lambda: "ringproxy_requests_total" in demo.log)
    commands = re.findall(r"^    (curl .*)$", demo.log, re.MULTILINE)
    outputs = [subprocess.check_output(line, shell=True, text=True) for line in commands]
    assert "X-Ring-Node: cache-" in outputs[0]
    assert outputs[3] == outputs[6] == "The origin has been asked for 101 pages.\n"
    assert "X-Ring-Node: cache-4" in outputs[5]
    assert outputs[7].count("confirmed") == 4
    assert 'node="cache-4"' in outputs[-1]

    family = demo.family()
    demo.process.send_signal(signal.SIGINT)
    assert demo.process.wait(timeout=20) == 0
    assert len(family) == 3
    assert all(map(has_ended, family))
    assert "Traceback" not in demo.log


@pytest.mark.parametrize(
    "files",
    [
        {"sys/fs/cgroup/cpu.max": "50000 100000"},
        {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "100000 100000"},
        {
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "500",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000",
        },
    ],
)
def test_auto_workers_heed_a_cgroup_quota(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cpus(tmp_path) == 1


def test_the_version_the_log_and_the_metrics_say_which_build_the_worker_runs(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}))
    (worker,) = proxy.workers()
    is_compiled = any("ringproxy__mypyc" in mapped.path for mapped in worker.memory_maps())
    assert is_compiled == IS_COMPILED
    assert ringproxy("--version")[1].endswith(
        " (compiled)\n" if is_compiled else " (interpreted)\n"
    )
    assert proxy.metric("build_info", compiled=str(is_compiled).lower()) == 1
    assert ("runs interpreted" in proxy.log) != is_compiled
