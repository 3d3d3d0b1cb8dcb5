"""`weft check` and `weft bench` between two hosts, and against other sides that fail."""

import contextlib
import json
import re
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

from user import ENDLESS, HOSTILE, PATIENCE, QUICK, Host, Outcome, start, two_hosts, weft

TCP = {"FI_WEFT_LINKS": "tcp"}


def check_between(east: Host, west: Host, *options: str, **west_settings: str) -> list[Outcome]:
    with east.start("check", "--json", "--listen", *options, **TCP) as listener:
        assert listener.port() == 9338
        caller = west.start("check", "--json", "10.9.0.1", *options, **TCP | west_settings).finish()
        return [listener.finish(), caller]


def test_a_sound_path_is_healthy_from_both_ends(_: Path) -> None:
    with two_hosts(9000, 9000) as hosts:
        outcomes = check_between(*hosts)
    for outcome, peer in zip(outcomes, ["west", "east"], strict=True):
        assert outcome.ends(0).json["peer"] == peer
        assert outcome.finds("ok", "mtu")["path_mtu"] == 9000
        for direction in "to", "from":
            assert outcome.finds("ok", "tcp", f"{direction} {peer}")["counters"]["peers_tcp"] == 1


def test_interfaces_that_differ_in_mtu_draw_a_warning(_: Path) -> None:
    with two_hosts(9000, 1500) as hosts:
        for outcome in check_between(*hosts):
            assert 1500 <= outcome.ends(0).finds("warning", "mtu", "9000", "1500")["path_mtu"] <= 1504
            outcome.finds("ok", "tcp")


def test_a_switch_that_drops_large_packets_is_found(_: Path) -> None:
    with two_hosts(9000, 9000, switch_mtu=2000) as hosts:
        for outcome in check_between(*hosts, "--timeout", "3"):
            # Linux leaves room for a VLAN tag.
            assert 2000 <= outcome.ends(1).finds("failure", "mtu", "vanish")["path_mtu"] <= 2004
            outcome.finds("failure", "tcp", "the same MTU")


def test_keys_that_differ_are_named(_: Path) -> None:
    with two_hosts() as hosts:
        for outcome in check_between(*hosts, FI_WEFT_KEY="sesame", FI_WEFT_ATOMICS="nic"):
            outcome.ends(1).finds("failure", "tcp", "give FI_WEFT_KEY the same value")
            outcome.finds("warning", "settings", "FI_WEFT_ATOMICS")
            assert "sesame" not in outcome.out + outcome.err


def test_a_listener_with_a_key_serves_only_who_has_it(_: Path) -> None:
    with start("bench", "--listen", "127.0.0.1:0", FI_WEFT_KEY="sesame") as listener:
        port = listener.port()
        call = ("bench", f"127.0.0.1:{port}", "--test", "fetch-add", *QUICK)
        for key in "", "sesam":
            weft(*call, FI_WEFT_KEY=key).ends(3, "give FI_WEFT_KEY the same value")
        with socket.create_connection(("127.0.0.1", port)) as stranger, stranger.makefile() as said:
            greeting = said.readline()
            assert "sesame" not in greeting
            stranger.sendall(greeting.encode() + lines({"answer": json.loads(greeting)["challenge"]}))
            assert [json.loads(line) for line in said] == [{"admitted": False}]
        weft(*call, FI_WEFT_KEY=" sesame\n").ends(0)
        listener.finish().ends(0, "ignoring a caller that has another key")


def test_a_host_needs_no_default_route(_: Path) -> None:
    with two_hosts() as (east, west):
        east.ip("route del default")
        for outcome in check_between(east, west):
            outcome.ends(0).finds("ok", "path", "10.9.0.1", "10.9.0.2")


def test_a_host_that_would_listen_on_loopback_is_told_its_interface(_: Path) -> None:
    with two_hosts() as (east, west):
        for outcome in check_between(east, west, FI_WEFT_IFACE="lo"):
            outcome.ends(1).finds("failure", "path", "FI_WEFT_IFACE=eth0 on west")


def test_hosts_with_no_link_in_common_are_told(_: Path) -> None:
    with two_hosts() as hosts:
        for outcome in check_between(*hosts, FI_WEFT_LINKS="shm"):
            outcome.ends(1).finds("failure", "path", "no link in common")


def test_bench_gives_both_hosts_the_same_table(_: Path) -> None:
    with two_hosts() as (east, west):
        east.ip("route del default")
        for choice, link in (["--link", "tcp"], "tcp"), (["--provider", "tcp"], None):
            with east.start("bench", "--json", "--listen", "10.9.0.1:0") as listener:
                address = f"10.9.0.1:{listener.port()}"
                caller = west.start("bench", "--json", address, "-t", "msg,rma", "-s", "64K", *choice, *QUICK)
                report = caller.finish().ends(0).json
                assert listener.finish().ends(0).json == report
            assert (report["from"], report["to"], report["link"], len(report["results"])) == ("west", "east", link, 3)


def test_an_absent_side_is_not_waited_for(_: Path) -> None:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        weft("bench", f"127.0.0.1:{unused.getsockname()[1]}", "--wait", "0.3").ends(3, "run `weft bench --listen`")
    assert "nobody called" in weft("bench", "-jl", "[::1]:0", "--wait", "200ms").ends(3, "[::1]:").json["error"]
    with two_hosts() as (east, _west):
        east.start("bench", "10.9.0.3", "--wait", "0.3").finish().ends(3, "cannot reach port 9338 of 10.9.0.3")
        east.start("bench", "--listen", "10.9.0.2").finish().ends(3, "an address of this host")


def test_a_side_that_dies_or_stops_is_reported(_: Path) -> None:
    for blow, complaint in (signal.SIGKILL, "has gone|peer 127"), (signal.SIGSTOP, "nothing moved for 3 s"):
        with (
            start("bench", "--listen", "127.0.0.1:0") as listener,
            start(*ENDLESS, f"127.0.0.1:{listener.port()}", "--timeout", "3") as caller,
        ):
            caller.await_heading()
            listener.process.send_signal(blow)
            # The worker may be the first to notice a death.
            assert re.search(complaint, caller.finish().ends(1).err)


def test_strangers_do_not_keep_a_listener_from_its_caller(_: Path) -> None:
    with start("bench", "--listen", "127.0.0.1:0") as listener:
        port = listener.port()
        weft("bench", "--listen", f"127.0.0.1:{port}").ends(3, "cannot listen")
        for words in b"", b"GET / HTTP/1.0\r\n\r\n", b'{"weft": 99}\n', b"[]\n":
            with socket.create_connection(("127.0.0.1", port)) as stranger:
                stranger.sendall(words)
        weft("check", f"127.0.0.1:{port}", **TCP).ends(3, "runs `weft bench`, not `weft check`")
        weft("bench", f"127.0.0.1:{port}", "--test", "fetch-add", *QUICK).ends(0)
        listener.finish().ends(0, "is not the weft command", "another version")


@contextlib.contextmanager
def server() -> Iterator[tuple[socket.socket, str]]:
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(PATIENCE)
        yield listening, f"127.0.0.1:{listening.getsockname()[1]}"


def lines(*messages: object) -> bytes:
    return "".join(json.dumps(message) + "\n" for message in messages).encode()


def test_what_another_side_says_is_checked_and_stays_text(_: Path) -> None:
    greeting = {"weft": 1, "command": "bench", "host": HOSTILE}
    for words, status, complaint in [
        (b"", 3, "says nothing"),
        (b"SSH-2.0\r\n", 3, "is not the weft command"),
        (b"x" * (1 << 20), 3, "is not the weft command"),
        (lines(greeting), 3, "is silent"),
        (lines(greeting, {}, {"note": 5}), 1, "no message of this command"),
        (lines(greeting, {}, {"tell": {"name": "x"}}, {"done": {}}), 1, "does not take the other side's address"),
        (lines(greeting, {}, {"note": {"row": {"test": HOSTILE}}}, {"failed": {"error": HOSTILE}}), 1, r"says: a\x1b"),
    ]:
        patience = "2" if complaint in ("says nothing", "is silent") else "20"
        with (
            server() as (listening, address),
            start("bench", address, "--timeout", patience) as caller,
            listening.accept()[0] as connection,
        ):
            connection.sendall(words)
            caller.finish().ends(status, complaint)
