"""Times mpi.c on weft, and on what each MPI library would use instead."""

import subprocess
import sys
from pathlib import Path

from rounds import Contender, Results, Track

TESTS = {
    "send_8": "message of 8 B, one way",
    "send_4k": "of 4 KiB",
    "send_64k": "of 64 KiB",
    "send_1m": "of 1 MiB",
    "send_rate": "messages in a stream, each",
    "allreduce": "allreduce of one word",
    "put_8": "put",
    "get_8": "get",
    "put_1m": "put of 1 MiB",
    "fetch_add": "fetch-add",
    "compare_swap": "compare-swap",
    "sum_64k": "accumulate of 64 KiB",
}
OPENMPI, MPICH = "Open MPI 5", "MPICH 5"
OPENMPI_UCX = "OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any"
MPICH_UCX = "MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1"
MPICH_OFI = "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo"
RIVALS = {
    (OPENMPI, "shm"): {
        "own": "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm OMPI_MCA_osc=rdma,sm",
        "UCX": f"{OPENMPI_UCX} UCX_TLS=self,sm",
    },
    (OPENMPI, "tcp"): {
        "own": "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_osc=rdma",
        "UCX": f"{OPENMPI_UCX} UCX_TLS=self,tcp",
    },
    (MPICH, "shm"): {"own": MPICH_OFI, "UCX": f"{MPICH_UCX} UCX_TLS=self,sm"},
    (MPICH, "tcp"): {"own": f"{MPICH_OFI} MPIR_CVAR_NOLOCAL=1", "UCX": f"{MPICH_UCX} UCX_TLS=self,tcp"},
}
LAUNCH_OPTIONS = {OPENMPI: "--allow-run-as-root --bind-to core", MPICH: "-iface lo -bind-to core"}


def library_in(prefix: Path) -> str:
    return OPENMPI if (prefix / "bin/ompi_info").exists() else MPICH


def build(prefix: Path, folder: Path) -> Path:
    program = folder / f"mpi-{prefix.name}"
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    source = str(Path(__file__).with_suffix(".c"))
    subprocess.run(["cc", "-O2", f"-I{prefix}/include", source, *libraries, "-o", str(program)], check=True)
    return program


def contender(command: list[str]) -> Contender:
    def run() -> list[float]:
        guarded = ["timeout", "-k", "5", "60", "env", *command]
        done = subprocess.run(guarded, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        times = dict(words for line in done.stdout.splitlines() if len(words := line.split()) == 2)
        if done.returncode or TESTS.keys() - times.keys():
            sys.exit(f"bench: {' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return [float(times[test]) for test in TESTS]

    return run


def race(track: Track, prefix: Path, program: Path, link: str) -> Results:
    library = library_in(prefix)
    job = [f"{prefix}/bin/mpiexec", *LAUNCH_OPTIONS[library].split(), "-n", "2", str(program)]
    weft = str(track.programs.parents[1] / "util/weft")
    starts = {"weft": [f"FI_WEFT_LINKS=self,{link}", "FI_WEFT_IFACE=lo", weft, "run", "--"]}
    starts |= {name: settings.split() for name, settings in RIVALS[library, link].items()}
    return track.race({name: contender(start + job) for name, start in starts.items()})
