"""The command line, and `weft info`."""

import re
import shutil
from pathlib import Path

from user import HOSTILE, PLUGIN, WEFT, Running, weft

ROOT = Path(__file__).parents[2]


def test_the_version_is_the_projects(_: Path) -> None:
    version = re.findall(r"AC_INIT\(\[weft\], \[(.*)\]\)", (ROOT / "configure.ac").read_text())[0]
    assert weft("--version").ends(0).out.startswith(f"weft {version} (libfabric ")
    assert weft("--json", "-V").ends(0).json["version"] == version


def test_the_help_and_the_manual_page_have_the_same_options(_: Path) -> None:
    helped: set[str] = set()
    for command in "run", "info", "check", "bench", "stats", "top":
        assert command in weft("--help").ends(0).out
        helped |= set(re.findall(r"^ +(?:-\w, )?(--\w+)", weft(command, "--help").ends(0).out, re.MULTILINE))
    page = (ROOT / "man/weft.1").read_text().replace("\\-", "-")
    assert helped == set(re.findall(r"^\.TP\n.*?(--\w+)", page, re.MULTILINE))


def test_wrong_arguments_get_one_line_that_names_them(_: Path) -> None:
    for line, word in [
        ("", "give a command"),
        ("mend", "'mend'"),
        ("info more", "too many"),
        ("stats", "too few"),
        ("top 12x", "'12x'"),
        ("top 99999999999999999999", "no process id"),
        ("top --interval 0", "'0'"),
        ("info --listen", "has no --listen"),
        ("check --frob", "'--frob'"),
        ("check -x", "'-x'"),
        ("check --strict=1", "takes no value"),
        ("check --timeout", "needs a value"),
        ("check --timeout 0", "'0'"),
        ("check --wait nan", "'nan'"),
        ("check localhost:65536", "no port"),
        ("check localhost:", "no port"),
        ("check [::1", "no address"),
        ("check :9", "no address"),
        ("bench --size 0", "'0'"),
        ("bench --size 8,,16", "''"),
        ("bench --size 2G", "'2G'"),
        ("bench --size 1e3", "'1e3'"),
        ("bench --size " + ",".join("8" * 33), "at most 32"),
        ("bench --window -1", "'-1'"),
        ("bench --window 1025", "1024"),
        ("bench --test put", "'put'"),
        ("bench --link self", "'self'"),
        ("bench --link shm -p tcp", "for the provider weft"),
        ("bench --provider=", "empty"),
        ("bench --listen --size 8", "the host that calls"),
    ]:
        outcome = weft(*line.split(), *["--json"] * (word != "needs a value")).ends(2, word)
        assert outcome.err.count("\n") == 1, outcome
        assert word == "needs a value" or word in outcome.json["error"]


def test_text_stays_text(_: Path) -> None:
    assert HOSTILE in weft("--json", HOSTILE).ends(2, r"a\x1b[31m").json["error"]
    assert r"\xff" in weft("--json", "\udcff").ends(2, r"\xff").json["error"]
    path = f"é😀{HOSTILE}"
    assert r"é😀a\x1b" in weft("info", FI_WEFT_STATS=path).ends(0).out
    for given, shown in (path, path), ("\udcc0\udc80\udced\udca0\udc80\udcf0", "\xc0\x80\xed\xa0\x80\xf0"):
        settings = weft("info", "--json", FI_WEFT_STATS=given).ends(0).json["settings"]
        assert shown in [setting["value"] for setting in settings]


def test_output_that_cannot_be_written_is_an_error(_: Path) -> None:
    for redirection in ">/dev/full", ">&-":
        Running(program=["sh", "-c", f'"$0" --version {redirection}', WEFT]).finish().ends(3, "cannot write")


def test_info_gives_the_choices_and_the_settings_as_understood(_: Path) -> None:
    outcome = weft("info", "--json", FI_WEFT_UNEXPECTED_LIMIT=" 2 k", FI_WEFT_LINKS="TCP shm rc", FI_WEFT_KEY="sesame")
    report = outcome.ends(0).json
    settings = {setting["name"]: (setting["value"], setting["given"]) for setting in report["settings"]}
    assert settings["FI_WEFT_UNEXPECTED_LIMIT"] == ("2048", True)
    assert settings["FI_WEFT_LINKS"] == ("shm,rc,tcp", True)
    assert settings["FI_WEFT_ATOMICS"] == ("auto", False)
    assert settings["FI_WEFT_KEY"][1] and "sesame" not in outcome.out + outcome.err
    assert report["plugin"] == str(PLUGIN.resolve())

    (domain,) = weft("info", "--json", FI_WEFT_LINKS="shm,tcp").ends(0).json["domains"]
    assert (domain["interface"], domain["address"], domain["links"]) == ("lo", "127.0.0.1", ["shm", "tcp"])
    assert "no default route" in domain["interface_reason"] and domain["atomics"]["nic"] == []
    assert domain["atomics"]["reason"] == "FI_WEFT_LINKS leaves out rc"
    assert "because FI_WEFT_IFACE names it" in weft("info", FI_WEFT_IFACE="lo").ends(0).out


def test_info_shows_why_there_is_no_domain(_: Path) -> None:
    assert "'gpu' is wrong: it takes auto" in weft("info", FI_WEFT_ATOMICS="gpu").ends(1, "a setting is wrong").out
    assert weft("info", "--json", FI_WEFT_IFACE="none0").ends(1, "names no interface").json["domains"] == []
    outcome = weft("info", FI_WEFT_KEY="sesame" * 50).ends(1)
    assert "sesame" not in outcome.out + outcome.err


def test_the_plugin_is_found_in_a_tree_that_was_moved(folder: Path) -> None:
    for libdir in "lib", "lib64":
        tree = folder / f"a [tree]* with {libdir}"
        (tree / "bin").mkdir(parents=True)
        (tree / libdir / "libfabric").mkdir(parents=True)
        plugin = shutil.copy(PLUGIN, tree / libdir / "libfabric")
        (folder / libdir).symlink_to(shutil.copy(WEFT, tree / "bin"))
        assert Running("info", "--json", program=[folder / libdir]).finish().ends(0).json["plugin"] == str(plugin)
