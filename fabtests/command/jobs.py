"""`weft run` and the check of MPI libraries, with scripts for launchers. fabtests/mpi has the real ones."""

import os
import pty
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from user import (
    HOSTILE,
    PATIENCE,
    PLUGIN,
    QUICK,
    WEFT,
    Outcome,
    Running,
    eventually,
    has_ended,
    read_until,
    two_hosts,
    workers_of,
)

VERSIONS = {
    "openmpi4": "mpirun (Open MPI) 4.1.4",
    "openmpi5": "mpirun (Open MPI) 5.0.11",
    "mpich": "HYDRA build details:\n Version: 4.3.0",
}
AWKWARD = ["", "two words", "it's", '"$HOME"', "*", "--json", "--", "a=b", "é"]
USE_WEFT = [str(WEFT), "bench", "--test", "msg", "--size", "8", "--link", "tcp", *QUICK]
UNUSED = "did not use weft"
# This spares the tests of signals a look at the libraries of each program.
PLAIN = [str(WEFT), "run", "--library", "libfabric", "--"]


def script(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def launcher(folder: Path, library: str, name: str = "mpirun") -> str:
    """It prints its arguments and its environment."""
    script(folder / library / "ompi_info", f"echo path:sysconfdir:{folder}; echo path:pkglibdir:{folder}")
    return script(
        folder / library / name,
        f'[ "$1" = --version ] && echo "{VERSIONS.get(library)}" && exit\nprintf "%s\\0" "$@" END; exec env -0',
    )


def run(folder: Path, *arguments: str, **settings: str) -> Outcome:
    return Running("run", *arguments, program=[WEFT], HOME=str(folder), **settings).finish()


class Started:
    """What a launcher got."""

    def __init__(self, outcome: Outcome) -> None:
        assert outcome.status == 0 and not re.search("Sanitizer|runtime error", outcome.err), outcome
        words = outcome.out.split("\0")[:-1]
        self.arguments = words[: words.index("END")]
        self.variables = dict(entry.split("=", 1) for entry in words[words.index("END") + 1 :])
        self.conflicts = [line for line in outcome.err.splitlines() if UNUSED not in line]


def site_file() -> Path:
    return Path(re.findall(r"defaults are in (.*)\.\n", Running("run", "--help").finish().out)[0])


def at_site(folder: Path, text: bytes, *arguments: str, **settings: str) -> Outcome:
    (folder / "etc").mkdir(exist_ok=True)
    (folder / "etc/weft.conf").write_bytes(text)
    mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
    program = [*mount, str(folder / "etc"), str(site_file().parent), str(WEFT)]
    return Running(*arguments, program=program, HOME=str(folder), **settings).finish()


def test_each_library_gets_its_own_settings(folder: Path) -> None:
    for library, name, value, foreign in [
        ("openmpi4", "OMPI_MCA_osc_rdma_network_max_amo", "0", "MPIR_CVAR_NOLOCAL"),
        ("openmpi5", "OMPI_MCA_pml", "cm", "OMPI_MCA_osc_rdma_network_max_amo"),
        ("mpich", "MPIR_CVAR_CH4_NETMOD", "ofi", "OMPI_MCA_pml"),
    ]:
        started = Started(run(folder, "--", launcher(folder, library), "-n", "2", "./program", *AWKWARD))
        assert started.arguments == ["-n", "2", "./program", *AWKWARD] and not started.conflicts
        assert started.variables[name] == value and foreign not in started.variables
        assert started.variables["FI_PROVIDER"] == "weft"
        assert started.variables["FI_PROVIDER_PATH"] == str(PLUGIN.parent.resolve())
    hidden = Started(run(folder, launcher(folder, "unknown", "job"))).variables
    assert {"OMPI_MCA_pml", "MPIR_CVAR_CH4_NETMOD", "SHMEM_OFI_PROVIDER"} <= set(hidden)
    named = Started(run(folder, "--library", "sos", launcher(folder, "unknown", "job"))).variables
    assert named["SHMEM_OFI_PROVIDER"] == "weft" and "OMPI_MCA_pml" not in named


def test_the_users_choices_are_kept_and_conflicts_named(folder: Path) -> None:
    (folder / ".openmpi").mkdir()
    (folder / ".openmpi/mca-params.conf").write_text("osc = pt2pt # mine\nmtl = ofi\n")
    (folder / "openmpi-mca-params.conf").write_text("btl_ofi_mode = 0\n")
    command = [launcher(folder, "openmpi4"), "--mca", "pml", "ucx", "./program", "--mca", "mtl", "psm2"]
    started = Started(run(folder, *command, OMPI_MCA_btl="tcp", OMPI_MCA_osc_rdma_acc_use_amo="false"))
    assert [line.partition(" conflicts")[0] for line in started.conflicts] == [
        "weft: pml=ucx on the command line",
        "weft: btl=tcp in the environment",
        f"weft: osc=pt2pt in {folder}/.openmpi/mca-params.conf",
    ]
    assert started.arguments == command[1:] and started.variables["OMPI_MCA_btl"] == "tcp"
    assert "OMPI_MCA_osc" not in started.variables and started.variables["OMPI_MCA_btl_ofi_mode"] == "2"

    command = [launcher(folder, "mpich"), "-genv", "FI_PROVIDER", HOSTILE, "./program"]
    (conflict,) = Started(run(folder, *command)).conflicts
    assert r"FI_PROVIDER=a\x1b[31m" in conflict
    assert run(folder, "--quiet", *command).err == ""


def test_variables_get_past_options_that_shut_them_out(folder: Path) -> None:
    hydra, srun = launcher(folder, "mpich"), launcher(folder, "slurm", "srun")
    for command, at, kept in [
        ([hydra, "-genvnone", "./program"], 1, []),
        ([hydra, "-genvlist", "MINE", "./program"], 1, ["MINE"]),
        ([srun, "--export=NONE", "./program"], 0, []),
        ([srun, "--export", "MINE=1", "./program"], 1, ["MINE=1"]),
        ([launcher(folder, "openmpi4"), "--mca", "mca_base_env_list", "MINE", "./program"], 2, ["MINE"]),
    ]:
        listed = Started(run(folder, *command, FI_WEFT_IFACE="lo")).arguments[at].removeprefix("--export=")
        assert {"FI_PROVIDER", "FI_PROVIDER_PATH", "FI_WEFT_IFACE", *kept} <= set(re.split("[,;]", listed)), listed
    assert Started(run(folder, srun, "--export=ALL", "./program")).arguments[0] == "--export=ALL"
    assert "FI_PROVIDER" in Started(run(folder, srun, "x", SLURM_EXPORT_ENV="NONE")).variables["SLURM_EXPORT_ENV"]
    assert Started(run(folder, "env", "-i", hydra, "./program")).variables["FI_PROVIDER"] == "weft"


def test_a_value_that_names_a_program_does_not_end_the_options(folder: Path) -> None:
    script(folder / "bin/node", "")
    command = [launcher(folder, "openmpi4"), "--map-by", "node", "--mca", "pml", "ucx", "./program"]
    (conflict,) = Started(run(folder, *command, PATH=f"{folder}/bin:{os.environ['PATH']}")).conflicts
    assert "pml=ucx on the command line" in conflict


def test_a_job_with_a_name_like_a_launchers_runs_only_once(folder: Path) -> None:
    for name in "mpirun.sh", "mpiexec_job":
        job = script(folder / name, 'echo "$FI_PROVIDER" >>"$0.log"')
        run(folder, "--dry-run", job).ends(0)
        run(folder, job).ends(0)
        assert Path(f"{job}.log").read_text() == "weft\n"


def test_a_pasted_dry_run_keeps_the_key_out_of_all_arguments(folder: Path) -> None:
    script(folder / "bin/env", 'echo "$@"')
    line = run(folder, "--dry-run", launcher(folder, "openmpi4"), "./program", FI_WEFT_KEY="se=same").ends(0).out
    typed = Running("-c", line, program=["/bin/sh"], PATH=f"{folder}/bin", FI_WEFT_KEY="se=same").finish().ends(0)
    assert "FI_PROVIDER=weft" in typed.out and "se=same" not in typed.out


def test_a_dry_run_prints_a_command_that_does_the_same(folder: Path) -> None:
    settings = {"FI_WEFT_KEY": "se=same", "FI_WEFT_STATS": f"{folder}/it's $x=1"}
    for library in VERSIONS:
        command = [launcher(folder, library), "./program", *AWKWARD]
        report = run(folder, "--dry-run", "--json", *command, **settings).ends(0).json
        assert report["libraries"] == [library] and "se=same" not in report["command"]
        typed = Started(Running("-c", report["command"], program=["sh"], HOME=str(folder), **settings).finish())
        real = Started(run(folder, "--quiet", *command, **settings))
        assert (typed.arguments, typed.variables) == (real.arguments, real.variables)
    assert run(folder, "--dry-run", *command, **settings).ends(0).out == report["command"] + "\n"


def test_input_and_the_status_pass_through(folder: Path) -> None:
    environment = os.environ | {"HOME": str(folder)}
    for shell, status in ("cat; exit 42", 42), ("cat; kill -USR1 $$", -signal.SIGUSR1):
        command = [*PLAIN, "sh", "-c", shell]
        ended = subprocess.run(command, input=b"\0\xff", capture_output=True, env=environment, check=False)
        assert (ended.returncode, ended.stdout) == (status, b"\0\xff")
    (folder / "text").touch()
    assert UNUSED not in run(folder, "./absent").ends(127, "'./absent'").err
    run(folder, str(folder / "text")).ends(126, "Permission denied")
    run(folder).ends(2, "too few")
    run(folder, "--library", "lam", "true").ends(2, "'lam'")
    assert not list(folder.glob(".weft-run-*"))


def signals_after(folder: Path, send: Callable[[int], None]) -> int:
    """How often the job gets SIGRTMIN. Unlike others, real-time signals queue, so that a second one would show."""
    counter = """import signal, sys
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(flush=True)
count = 0
while signal.sigwaitinfo(wanted).si_signo == signal.SIGRTMIN:
    count += 1
sys.exit(count)"""
    with Running("python3", "-c", counter, program=["setsid", *PLAIN], HOME=str(folder)) as job:
        assert job.process.stdout
        read_until(job.process.stdout.fileno(), b"\n")
        eventually(lambda: len(workers_of(job.process.pid)) == 2)
        send(job.process.pid)
        os.kill(job.process.pid, signal.SIGRTMIN + 1)
        return job.finish().status


def test_each_signal_arrives_once(folder: Path) -> None:
    def to_each_process(pid: int) -> None:
        for target in [pid, *workers_of(pid)]:
            os.kill(target, signal.SIGRTMIN)
            time.sleep(0.01)

    assert signals_after(folder, lambda pid: os.kill(pid, signal.SIGRTMIN)) == 1
    assert signals_after(folder, lambda pid: os.killpg(pid, signal.SIGRTMIN)) == 1
    # As Slurm and systemd send it. A busy machine may hold the sender up for too long.
    eventually(lambda: signals_after(folder, to_each_process) == 1)


def test_a_stopped_job_can_be_ended(folder: Path) -> None:
    with Running("sh", "-c", "echo; exec sleep 1000", program=["setsid", *PLAIN], HOME=str(folder)) as job:
        assert job.process.stdout
        read_until(job.process.stdout.fileno(), b"\n")
        eventually(lambda: len(workers_of(job.process.pid)) == 2)
        os.killpg(job.process.pid, signal.SIGSTOP)
        everybody = [job.process.pid, *workers_of(job.process.pid)]
        eventually(lambda: all(") T " in Path(f"/proc/{pid}/stat").read_text() for pid in everybody))
        job.process.terminate()
        job.process.send_signal(signal.SIGCONT)
        job.finish().ends(-signal.SIGTERM)


def test_a_terminal_reaches_the_job(folder: Path) -> None:
    terminal, far_end = pty.openpty()
    command = ["env", "--default-signal=INT", f"HOME={folder}", "setsid", "--ctty", *PLAIN, "sed", "s/^/got /"]
    with subprocess.Popen(command, stdin=far_end, stdout=far_end, stderr=far_end) as job:
        try:
            os.write(terminal, b"this\n")
            read_until(terminal, b"got this")
            os.write(terminal, b"\x03")
            assert job.wait(PATIENCE) == -signal.SIGINT
        finally:
            job.kill()
            os.close(terminal)
            os.close(far_end)


def test_nothing_outlives_a_killed_command(folder: Path) -> None:
    with Running("sh", "-c", "echo; exec sleep 1000", program=PLAIN, HOME=str(folder)) as job:
        assert job.process.stdout
        read_until(job.process.stdout.fileno(), b"\n")
        eventually(lambda: len(workers_of(job.process.pid)) == 2)
        children = workers_of(job.process.pid)
        assert list(folder.glob(".weft-run-*"))
    eventually(lambda: all(map(has_ended, children)) and not list(folder.glob(".weft-run-*")))


def test_a_job_that_did_not_use_weft_is_told(folder: Path) -> None:
    run(folder, "true").ends(0, UNUSED)
    assert UNUSED not in run(folder, *USE_WEFT).ends(0).err
    run(folder, *USE_WEFT[:6], "--provider", "tcp", *QUICK).ends(0, UNUSED)
    with two_hosts() as (east, west):
        hide_home = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$HOME" && exec "$@"', "-"]
        outcome = east.start(*PLAIN[1:], *west.enter, *hide_home, *USE_WEFT, HOME=str(folder)).finish()
        assert UNUSED not in outcome.ends(0).err


def test_a_missing_plugin_stops_the_job(folder: Path) -> None:
    (folder / "bin").mkdir()
    program = [shutil.copy(WEFT, folder / "bin"), "run", "echo", "ran"]
    assert not Running(program=program, FI_PROVIDER_PATH=str(folder)).finish().ends(3, "there is no libweft-fi.so").out


def test_the_sites_defaults_give_way_to_the_environment(folder: Path) -> None:
    text = b'\xef\xbb\xbf# ours\r\nexport FI_WEFT_LINKS="self, tcp" # only\r\nFI_WEFT_TIMEOUT = 5s\nOMPI_MCA_btl=tcp'
    report = at_site(folder, text, "info", "--json", FI_WEFT_TIMEOUT="").ends(0).json
    settings = {setting["name"]: setting for setting in report["settings"]}
    assert (settings["FI_WEFT_LINKS"]["value"], settings["FI_WEFT_LINKS"]["file"]) == ("self,tcp", str(site_file()))
    assert not settings["FI_WEFT_TIMEOUT"]["given"] and report["domains"][0]["links"] == ["self", "tcp"]

    started = Started(at_site(folder, text, "run", launcher(folder, "openmpi4"), FI_WEFT_TIMEOUT="7s"))
    assert (started.variables["FI_WEFT_LINKS"], started.variables["FI_WEFT_TIMEOUT"]) == ("self, tcp", "7s")
    assert started.variables["OMPI_MCA_btl"] == "tcp" and f"btl=tcp in {site_file()}" in started.conflicts[0]


def test_a_wrong_site_file_is_named(folder: Path) -> None:
    for text, words in [
        (b"\nFI_WEFT_LINKS tcp", "line 2: it is not NAME=VALUE"),
        (b"LINKS=tcp", "start with FI_WEFT_"),
        (b'FI_WEFT_KEY="sesame', "a quote is not closed"),
        (b"FI_WEFT_STATS=$HOME/x", "nothing is expanded"),
        ("FI_WEFT_LINKS=tcp".encode("utf-16"), "UTF-8"),
        (b"#" * 65537, "64 KiB"),
    ]:
        outcome = at_site(folder, text, "run", "--library", "libfabric", "echo", "ran").ends(3, "weft.conf", words)
        assert not outcome.out and "sesame" not in outcome.err
    assert at_site(folder, b"LINKS=tcp", "info", "--json").ends(1).json["domains"] == []


def test_check_says_whether_each_library_would_use_weft(folder: Path) -> None:
    for library in VERSIONS:
        launcher(folder, library)
    (folder / "mca_btl_ofi.so").touch()
    (folder / "openmpi-mca-params.conf").write_text("mtl = ^ofi\nbtl = ^uct,ofi\n")
    script(folder / "mpich/mpichversion", "echo 'MPICH Device: ch4:ucx'")
    settings = {"PATH": ":".join(str(folder / library) for library in VERSIONS), "HOME": str(folder)}
    outcome = Running("check", "--json", program=[WEFT], FI_WEFT_LINKS="self", **settings).finish().ends(0)
    outcome.finds("ok", "mpi", "Open MPI 4.1.4", "would use weft under", "would not, because mtl=^ofi")
    outcome.finds("warning", "mpi", "Open MPI 5.0.11", "would not use weft", "without libfabric")
    outcome.finds("warning", "mpi", "MPICH 4.3.0", "would not use weft", "ch4:ucx")
    outcome = Running("check", "--json", program=[WEFT], FI_WEFT_LINKS="self", OMPI_MCA_pml="ucx", **settings).finish()
    outcome.ends(0).finds("warning", "mpi", "Open MPI 4.1.4", "pml=ucx in the environment conflicts")
