"""`weft check` and `weft bench` on one host."""

import os
import pty
import re
import shutil
import signal
import subprocess
import termios
from pathlib import Path

from user import (
    ENDLESS,
    PATIENCE,
    PLUGIN,
    QUICK,
    WEFT,
    Running,
    eventually,
    has_ended,
    read_until,
    spoiling,
    start,
    weft,
    workers_of,
)

TESTS = ["msg", "tagged", "write", "read", "fetch-add", "compare-swap", "add"]
# The machine's own verbs devices, if it has any, are not these tests' business.
NO_VERBS = {"FI_WEFT_LINKS": "self,shm,tcp"}


def test_a_host_without_rdma_is_healthy(folder: Path) -> None:
    stats = folder / "stats"
    outcome = weft("check", "--json", FI_PROVIDER_PATH=str(PLUGIN.parent), FI_WEFT_STATS=str(stats), **NO_VERBS)
    assert outcome.ends(0).json["healthy"] and not stats.exists()
    outcome.finds("ok", "plugin", str(PLUGIN.resolve()))
    outcome.finds("ok", "memlock")
    for link in "self", "shm", "tcp":
        assert outcome.finds("ok", link)["counters"][f"peers_{link}"] == 1
    copied = "single_copies" in outcome.finds("ok", "shm")["counters"]
    outcome.finds("ok" if copied else "warning", "single-copy")


def test_check_tells_when_other_programs_would_miss_the_plugin(folder: Path) -> None:
    elsewhere = {"FI_PROVIDER_PATH": str(folder), "FI_WEFT_LINKS": "self"}
    outcome = weft("check", "--json", **elsewhere).ends(0)
    outcome.finds("warning", "plugin", "-61", f"FI_PROVIDER_PATH={PLUGIN.parent.resolve()}:{folder}")
    assert "healthy: 0 failures, 1 warning" in weft("check", "--strict", **elsewhere).ends(1).out

    found = {"FI_PROVIDER_PATH": str(PLUGIN.parent), "FI_WEFT_LINKS": "self"}
    weft("check", "--strict", **found).ends(0)
    outcome = weft("check", "--json", FI_PROVIDER="^weft", **found).ends(0)
    outcome.finds("warning", "plugin", "hides weft")
    outcome.finds("ok", "self")


def test_a_missing_or_broken_plugin_is_explained(folder: Path) -> None:
    (folder / "bin").mkdir()
    program = [shutil.copy(WEFT, folder / "bin")]
    path = {"FI_PROVIDER_PATH": str(folder)}
    Running("info", program=program, **path).finish().ends(3, "there is no libweft-fi.so")
    (folder / PLUGIN.name).write_text("not a library")
    Running("check", "--json", program=program, **path).finish().ends(1).finds("failure", "plugin", "cannot be loaded")


def test_check_names_each_bad_setting(folder: Path) -> None:
    outcome = weft("check", "--json", FI_WEFT_TIMEOUT="soon", FI_WEFT_LINK="tcp", FI_WEFT_STATS=f"{folder}/no/file")
    outcome.ends(1).finds("failure", "settings", "FI_WEFT_TIMEOUT='soon'", "a time")
    outcome.finds("warning", "settings", "FI_WEFT_LINK is no setting")
    outcome.finds("warning", "settings", "cannot be written")
    weft("check", "--json", FI_WEFT_DEVICES="none0").ends(1).finds("failure", "port", "'none0'", "it has none")
    weft("check", "--json", FI_WEFT_IFACE="none0").ends(1).finds("failure", "interface", "FI_WEFT_IFACE")
    weft("check", "--domain", "none0").ends(3, "no domain 'none0'")


def test_check_notices_forbidden_single_copies(_: Path) -> None:
    outcome = weft("check", "--json", FI_WEFT_LINKS="shm", **spoiling("copies")).ends(0)
    outcome.finds("ok", "shm")
    outcome.finds("warning", "single-copy", "copied twice")


def test_check_notices_wrong_data(_: Path) -> None:
    outcome = weft("check", "--json", **NO_VERBS, **spoiling("data")).ends(1)
    for link in "self", "shm", "tcp":
        outcome.finds("failure", link, "wrong data")


def test_bench_measures_every_test(_: Path) -> None:
    outcome = weft("bench", "--json", "--test", "All", "--size", "8, 100kib", *QUICK, **NO_VERBS).ends(0)
    report = outcome.json
    assert (report["provider"], report["link"], report["error"], outcome.err) == ("weft", "shm", None, "")
    rows = {(row["test"], row["size"]): row for row in report["results"]}
    one_word = ("fetch-add", "compare-swap")
    assert list(rows) == [(test, size) for test in TESTS for size in ([8] if test in one_word else [8, 102400])]
    for row in rows.values():
        assert row["latency_us"] > 0 and row["window"] == 4 and row["path"]
        assert abs(row["bytes_per_second"] / row["operations_per_second"] / row["size"] - 1) < 1e-4
    assert (rows["msg", 8]["path"], rows["msg", 102400]["path"]) == ("eager", "rendezvous")


def test_bench_runs_on_other_links_and_providers(_: Path) -> None:
    text = weft("bench", "--link", "tcp", "--test", "RMA,add", "--size", "5", *QUICK).ends(0).out
    assert "domain lo, link tcp" in text and re.search(r"^add +5 +skipped", text, re.MULTILINE)
    assert re.search(r"^read +5( +[\d.]+){3}  message$", text, re.MULTILINE), text
    report = weft("bench", "--json", "-p", "tcp", "-t", "tagged,write", "-s", "1K", *QUICK).ends(0).json
    assert report["provider"].startswith("tcp") and report["domain"] == "lo" and report["link"] is None
    assert [row["test"] for row in report["results"] if row["latency_us"] > 0] == ["tagged", "write"]
    weft("bench", "--provider", "warp").ends(3, "'warp'")
    weft("bench", "--test", "add", "--size", "5").ends(3, "none of these tests")


def test_bench_says_when_its_processes_share_a_cpu(_: Path) -> None:
    confined = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), str(WEFT), "bench", "-t", "msg", "-s", "8"]
    assert 0 < Running("--json", "--time", "20ms", program=confined).finish().ends(0).json["cpu_share"] < 0.7
    assert "% of a CPU" in Running("--time", "20ms", program=confined).finish().ends(0).out


def test_bench_says_when_no_allowed_link_is_there(_: Path) -> None:
    weft("bench", FI_WEFT_LINKS="self").ends(3, "FI_WEFT_LINKS leaves this host no link")
    without_devices = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /sys/class && exec "$@"', "-", str(WEFT)]
    Running("bench", "--link", "rc,ud", program=without_devices).finish().ends(3, "--link leaves", "verbs port")


def test_bench_notices_wrong_data_in_every_test(_: Path) -> None:
    for test in TESTS:
        outcome = weft("bench", "--json", "--test", test, "--size", "4K", *QUICK, **spoiling("data"))
        assert outcome.ends(1, "wrong data").json["results"] == []


def test_a_terminal_shows_progress_and_ctrl_c_ends_everything(_: Path) -> None:
    terminal, far_end = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 40))
    # A script's background job ignores SIGINT, and the command would honour that.
    command = ["env", "--default-signal=INT", "setsid", "--ctty", str(WEFT), *ENDLESS]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=far_end, stdout=far_end, stderr=far_end, env=environment) as bench:
        try:
            shown = read_until(terminal, rb"(\r\x1b\[K\[[# ]+\] +\d+%[^\r]*){3}\r")
            assert all(len(line) < 40 for line in re.findall(rb"\x1b\[K(\[[^\r]*)", shown))
            workers = workers_of(bench.pid)
            os.write(terminal, b"\x03")
            assert bench.wait(PATIENCE) == -signal.SIGINT
            read_until(terminal, rb"\r\x1b\[K$")
            assert len(workers) == 2 and all(map(has_ended, workers))
        finally:
            bench.kill()
            os.close(terminal)
            os.close(far_end)


def test_a_worker_that_dies_is_reported(_: Path) -> None:
    with start(*ENDLESS) as bench:
        bench.await_heading()
        workers = workers_of(bench.process.pid)
        # Stopped, the other cannot be the first to tell of the loss.
        os.kill(workers[0], signal.SIGSTOP)
        os.kill(workers[1], signal.SIGKILL)
        bench.finish().ends(1, "a worker process died: Killed")
    assert all(map(has_ended, workers))


def test_a_worker_that_hangs_is_given_up(_: Path) -> None:
    with start(*ENDLESS, "--timeout", "3") as bench:
        bench.await_heading()
        workers = workers_of(bench.process.pid)
        os.kill(workers[1], signal.SIGSTOP)
        bench.finish().ends(1, "nothing moved for 3 s while timing messages")
    assert all(map(has_ended, workers))


def test_workers_do_not_outlive_a_killed_command(_: Path) -> None:
    with start(*ENDLESS) as bench:
        bench.await_heading()
        workers = workers_of(bench.process.pid)
    assert len(workers) == 2
    eventually(lambda: all(map(has_ended, workers)))
