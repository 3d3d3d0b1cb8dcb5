"""`weft stats`."""

import json
from pathlib import Path

from user import HOSTILE, QUICK, WEFT, Running, weft


def line(host: str = "node1", pid: int = 1, **counters: object) -> str:
    return json.dumps({"host": host, "pid": pid, "domain": "mlx5_0"} | counters) + "\n"


def test_a_jobs_own_file_is_summed(folder: Path) -> None:
    file = folder / "job"
    weft("bench", "--link", "tcp", "--test", "fetch-add", *QUICK, FI_WEFT_STATS=str(file)).ends(0)
    records = [json.loads(text) for text in file.read_text().splitlines()]
    report = weft("stats", "--json", file).ends(0).json
    assert (report["hosts"], report["processes"], report["domains"]) == (1, 2, 2)
    counters = records[0].keys() - {"host", "pid", "domain"}
    assert report["totals"] == {name: sum(record[name] for record in records) for name in counters}
    assert report["totals"]["atomic_message"] > 0 and [hint["topic"] for hint in report["hints"]] == ["tcp"]


def test_the_table_sums_files_and_names_the_busiest(folder: Path) -> None:
    (folder / "a").write_text(line(rma_nic=2**53, of_a_later_version=1) + "\r\n" + line(rma_nic=1))
    (folder / "b").write_text(line(HOSTILE, 7, atomic_nic=3, atomic_message=1).rstrip())
    piped = ["sh", "-c", '"$0" stats "$1" - <"$2"', str(WEFT)]
    text = Running(folder / "a", folder / "b", program=piped).finish().ends(0).out
    rows = [row.split() for row in text.splitlines()]
    assert text.startswith("3 domains of 2 processes on 2 hosts\n")
    assert ["rma_nic", str(2**53 + 1), str(2**53), "node1:1"] in rows
    assert ["atomics", "4", "75.0%", "0.0%", "25.0%"] in rows and "of_a_later_version" in text and r"a\x1b" in text


def test_a_slow_path_draws_its_hint_and_a_fast_one_none(folder: Path) -> None:
    cases: list[tuple[dict[str, int], str | None, str]] = [
        ({"peers_rc": 9, "peers_tcp": 1, "rma_nic": 9000, "rma_message": 900, "atomic_message": 99}, None, ""),
        ({"peers_shm": 2, "rma_direct": 999, "rendezvous_direct": 999, "single_copies": 999}, None, ""),
        ({"peers_rc": 1, "peers_ud": 9}, "ud", "FI_WEFT_MAX_QPS"),
        ({"peers_rc": 2, "rma_message": 999, "regions_unpinned": 1}, "rma", "ulimit -l"),
        ({"peers_rc": 2, "peers_shm": 60, "atomic_message": 999, "atomic_nic": 9}, "atomics", "8-byte"),
        ({"peers_rc": 2, "atomic_loopback": 999, "atomic_nic": 9}, "loopback", "FI_WEFT_ATOMICS=cpu"),
        ({"peers_rc": 2, "rendezvous_message": 999}, "rendezvous", "registered"),
        ({"peers_shm": 2, "rendezvous_message": 999}, "single-copy", "weft check"),
        ({"peers_shm": 2, "atomic_message": 999}, "windows", "shared memory"),
        ({"peers_shm": 2, "send_eager": 999, "unexpected": 900}, "unexpected", "earlier"),
        ({"peers_shm": 2, "send_rendezvous": 999, "sends_held": 999, "rendezvous_message": 999}, "held", "LIMIT"),
        ({"peers_rc": 2, "reconnects": 1}, "reconnects", "lost packets"),
        ({"peers_rc": 2, "peers_lost": 2}, None, ""),
        ({"peers_rc": 2, "peers_lost": 2, "peers_failed": 1}, "failed", "killed"),
    ]
    for counters, topic, remedy in cases:
        (folder / "job").write_text(line("node1", 1, **counters))
        hints = weft("stats", "--json", folder / "job").ends(0).json["hints"]
        assert [hint["topic"] for hint in hints] == [topic] * bool(topic), (counters, hints)
        assert all(remedy in hint["remedy"] for hint in hints)


def test_damaged_lines_are_named_and_the_rest_is_summed(folder: Path) -> None:
    damaged = [
        line(loans=1)[:-9] + "\n",
        line(recalls=1, loans=-1),
        line(loans="many"),
        line(loans=1.5),
        line(loans=2**64),
        line(loans=2**63 - 1),
        '{"loans": 1}\n',
        "[" * 9999 + "\n",
        "\0\0\0\n",
        HOSTILE.replace("\n", "") + "\n",
    ]
    (folder / "job").write_text(line(loans=5) + "".join(damaged) + "cut\n" + line(loans=2))
    report = weft("stats", "--json", folder / "job").ends(1, "job:2: line left out", "1 more").json
    assert report["totals"] == {"loans": 7} and report["damaged_lines"] == 11
    assert [damage["line"] for damage in report["damage"]] == list(range(2, 12))


def test_a_byte_order_mark_costs_no_line(folder: Path) -> None:
    (folder / "job").write_text("\ufeff" + line(loans=5) + "\ufeff" + line(loans=2), encoding="utf-8")
    report = weft("stats", "--json", folder / "job").ends(0).json
    assert report["totals"] == {"loans": 7} and report["damaged_lines"] == 0


def test_a_run_of_nuls_costs_only_what_stood_there(folder: Path) -> None:
    for size in [1, 4096, 2**20]:
        hole = "\0" * size
        (folder / "job").write_text(line(loans=1) + hole + line(loans=2) + line(loans=4) + hole)
        report = weft("stats", "--json", folder / "job").ends(1, f"{size} NULs").json
        assert report["totals"] == {"loans": 7} and [damage["line"] for damage in report["damage"]] == [2, 4]


def test_what_is_no_stats_file_is_refused(folder: Path) -> None:
    (folder / "empty").touch()
    (folder / "long").write_text("x" * 2**16)
    for path, complaint in [
        (folder / "missing", "No such file"),
        (folder, "Is a directory"),
        (folder / "empty", "FI_WEFT_STATS=FILE"),
        (folder / "long", "64 KiB"),
        (Path("/dev/zero"), "NULs"),
        (Path("/dev/urandom"), "no counters"),
    ]:
        assert complaint in weft("stats", "--json", path).ends(3, complaint).json["error"]
