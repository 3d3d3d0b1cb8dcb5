"""What the command gave in the VM; see scenes."""

import os
from pathlib import Path

from user import Outcome


def scene(name: str) -> Outcome:
    folder = Path(os.environ["WEFT_TEST_SCENES"])
    status, out, err = ((folder / f"{name}.{part}").read_text() for part in ("status", "out", "err"))
    return Outcome(int(status), out, err)


def test_info_gives_each_ports_choices(_: Path) -> None:
    domains = scene("info").ends(0).json["domains"]
    assert [domain["name"] for domain in domains] == ["rxe0", "rxe1"]
    for end, domain in enumerate(domains):
        verbs = domain["verbs"]
        assert (verbs["gid"], verbs["gid_kind"]) == (f"::ffff:10.77.0.{end + 1}", "RoCE v2, IPv4")
        assert (verbs["mtu"], verbs["thread_domains"]) == (4096, False) and "best kind" in verbs["gid_reason"]
        assert (domain["interface"], domain["interface_reason"]) == (f"cable{end}", "it is the port's own")
        assert (verbs["on_request"], verbs["order_reason"]) == (False, "no port is better")
        assert (verbs["family"], verbs["speed"], verbs["traffic_class"]) == ("rxe", 10**10, 106) and verbs["quirks"]
        assert (domain["links"], domain["missing_links"]) == (["self", "shm", "rc", "ud", "tcp"], [])
        assert [(rail["name"], rail["stripes"]) for rail in domain["rails"]] == [(f"rxe{1 - end}", True)]
        assert domain["rma"]["nic"] and domain["windows"]["nic"]
        assert (domain["atomics"]["nic"], domain["atomics"]["memory"]) == (["add", "compare-swap", "read"], "private")
    assert [(domain["verbs"]["numa_node"], domain["verbs"]["numa_distance"]) for domain in domains] == [
        (1, 20),
        (None, None),
    ]


def test_info_follows_what_the_device_can_do(_: Path) -> None:
    better = scene("better").ends(0).json["domains"][0]
    assert better["verbs"]["thread_domains"] and better["atomics"]["memory"] == "private and shared"
    report = scene("worse").ends(0).json
    ((worse,), (closed,)) = report["domains"], report["left_out"]
    assert worse["atomics"]["nic"] == [] and "loopback" in worse["atomics"]["reason"]
    assert worse["windows"] == {"nic": False, "reason": "the device's memory windows fail their trial"}
    assert worse["missing_links"] == [{"name": "ud", "reason": "FI_WEFT_LINKS leaves it out"}]
    assert (closed["name"], closed["reason"]) == ("rxe1", "it cannot be opened")


def test_check_tries_both_links_on_both_devices(_: Path) -> None:
    outcome = scene("healthy").ends(0)
    for device in "rxe0", "rxe1":
        outcome.finds("ok", "port", device, "chosen, because no port is better")
        outcome.finds("ok", "class", device, "DSCP 26", "none configured")
        counters = outcome.finds("ok", "rc", device, "the NIC does RMA and atomics")["counters"]
        assert counters["atomic_nic"] and counters["rma_nic"]
        assert outcome.finds("ok", "ud", device)["counters"]["peers_ud"] == 1
    outcome.finds("ok", "memlock")
    outcome.finds("ok", "cache", "4194304 KiB")
    scene("unprivileged").ends(0).finds("note", "cache", "only the buffers of receives", "FI_WEFT_PIN_PROOF=faults")


def test_bench_uses_the_nic(_: Path) -> None:
    report = scene("bench").ends(0).json
    assert (report["domain"], report["link"]) == ("rxe0", "rc")
    assert [row["path"] for row in report["results"]] == ["nic", "nic"]
    assert scene("bench-listener").ends(0).json["results"] == report["results"]


def test_a_low_memlock_limit_yama_and_seccomp_draw_warnings(_: Path) -> None:
    outcome = scene("confined").ends(0)
    outcome.finds("note", "port", "rxe0", "passed over", "FI_WEFT_IFACE")
    outcome.finds("note", "offload", "rxe1 has no ud link", "FI_WEFT_LINKS")
    outcome.finds("warning", "single-copy", "FI_WEFT_SINGLE_COPY=open", "needs the target's CPU")
    outcome.finds("note", "numa", "rxe0", "get_mempolicy")
    outcome.finds("warning", "memlock", "128 KiB", "limits.conf")
    outcome.finds("warning", "cache", "userfaultfd is forbidden", "for every transfer", "seccomp")
    assert outcome.finds("ok", "rc", "no RMA")["counters"]["regions_unpinned"]


def test_ports_that_differ_in_mtu_draw_a_warning(_: Path) -> None:
    for name in "unequal", "unequal-listener":
        outcome = scene(name).ends(0)
        outcome.finds("warning", "mtu", "4096", "1024")
        assert [found["level"] for found in outcome.findings("rc")] == ["ok", "ok"]


def test_a_path_narrower_than_its_ports_fails(_: Path) -> None:
    for name in "narrow", "narrow-listener":
        scene(name).ends(1).finds("failure", "rc", "only small packets cross", "the same MTU")


def test_check_tries_every_pair_of_rails(_: Path) -> None:
    outcome = scene("rails").ends(0)
    pairs = outcome.finds("ok", "rails", "2 of 6 pairs")["pairs"]
    working = [(pair["here"], pair["there"]) for pair in pairs if pair["result"] == "works"]
    assert working == [("rxe100", "rxe111"), ("rxe101", "rxe110")]
    assert "failed" not in (Path(os.environ["WEFT_TEST_SCENES"]) / "rails.err").read_text()
    outcome.finds("note", "rails", "rxe112", "reaches no port", "FI_WEFT_DEVICES")
    lines = (Path(os.environ["WEFT_TEST_SCENES"]) / "rails-listener.out").read_text().splitlines()
    rows = [" ".join(line.split()) for line in lines]
    table = ["rxe100 rxe101", "rxe110 no path works", "rxe111 works no path", "rxe112 no path no path"]
    assert rows[rows.index(table[0]) :][:4] == table


def test_a_port_that_is_down_is_named(_: Path) -> None:
    outcome = scene("down").ends(1)
    outcome.finds("warning", "port", "rxe1", "it is down", "cable")
    outcome.finds("failure", "links", "FI_WEFT_LINKS")


def test_a_device_without_its_node_is_named(_: Path) -> None:
    scene("hidden").ends(1).finds("warning", "port", "rxe0", "/dev/infiniband")
