"""Outputs under two runs at once, under signals, and in the place of an earlier one."""

import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import shop
from shop import FEATURES, PATIENCE, contents, write

import debias
from debias.files import locked, whole_file

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It needs signals, modes and links.")

COMMANDS = {
    "out.csv": "score named.txt data --overwrite -o",
    "out": "score named.txt data --overwrite -o",
    "out.json": "audit named.txt data -o",
    "out.tsv": "audit named.txt data --rows",
    "out.debias": "patch named.txt -o",
    "out.txt": "patch named.txt -o",
}
HEEDING = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
"""


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    shop.saved(tmp_path)
    for number in range(3):
        write(tmp_path / "data" / f"{number}.csv", shop.rows(20 + number).to_csv(index=False))


def arguments(out, name=None):
    return (*COMMANDS[out].split(), name or out)


def names():
    return sorted(set(os.listdir()) - {"data", "named.txt"})  # noqa: PTH208


def on_opening(ending, statement):
    """Statements that make a process do something as it first opens such a file to use it."""
    return f"""{HEEDING}
def hook(event, arguments, done=[]):
    if event == "open" and arguments[1] and str(arguments[0]).endswith({ending!r}) and not done:
        done.append(True)
        {statement}
sys.addaudithook(hook)
"""


@contextmanager
def paused(out, at=".partial"):
    """A run that waits until its standard input is closed."""
    waiting = on_opening(at, "print(flush=True); sys.stdin.read()")
    with shop.start(*arguments(out), before=waiting) as process:
        assert process.stdout.readline() == b"\n"
        yield process


@pytest.mark.parametrize("out", COMMANDS)
def test_a_second_run_is_refused_before_its_work(out, cli):
    with paused(out, at="named.txt" if out != "out" else ".partial") as first:
        Path("link" + out).symlink_to(out)
        for name in (out, "link" + out):
            # It never finds out that this is no model.
            second = cli(*(a.replace("named.txt", "data/0.csv") for a in arguments(out, name)))
            assert second.code == 2
            assert f"Another run is writing {name}" in second.err
        first.communicate()
    assert first.returncode == 0
    assert names() == ["link" + out, out]
    if out == "out":
        assert [len(shop.parse(part)) for part in sorted(Path(out).glob("*.csv"))] == [20, 21, 22]


@pytest.mark.parametrize("out", ["out.csv", "out"])
def test_a_killed_run_does_not_block_the_next(out, cli):
    with paused(out) as first:
        first.kill()
    assert cli(*arguments(out)).code == 0
    assert not [name for name in names() if "lock" in name]


def test_saving_and_exporting_respect_the_lock():
    patched = debias.wrap(shop.model(), method="operators")
    report = debias.audit(patched, shop.rows()[FEATURES])
    writers = {
        "m.debias": patched.save,
        "m.txt": lambda path: debias.export(patched, path),
        "m.json": report.save,
    }
    for name, writer in writers.items():
        with locked(Path(name)), ThreadPoolExecutor(1) as other:
            with pytest.raises(debias.DebiasError, match="Another run is writing"):
                other.submit(writer, name).result()
            assert not Path(name).exists()
        writer(name)
    assert names() == sorted(writers)


def test_the_lock_has_one_holder_though_its_file_comes_and_goes():
    def contend(_):
        n_turns = 0
        for _ in range(200):
            try:
                with locked(Path("out")):
                    Path("inside").touch(exist_ok=False)
                    Path("inside").unlink()
                    n_turns += 1
            except debias.DebiasError:
                pass
        return n_turns

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) > 0
    assert names() == []


def test_a_file_put_in_the_folder_during_a_run_is_not_lost(cli):
    cli(*arguments("out"))
    with paused("out") as process:
        write(Path("out/notes.txt"), "mine")
        assert b"'notes.txt', which debias did not write" in process.communicate()[1]
    assert Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("out", COMMANDS)
def test_replacing_keeps_the_mode_and_follows_a_link(out, cli):
    Path("store").mkdir()
    target = Path("store", out)
    Path(out).symlink_to(target)
    assert cli(*arguments(out)).code == 0
    files = list(target.iterdir()) if out == "out" else [target]
    for file in files:
        if file.name != "_manifest.json":
            file.write_text("old")
        file.chmod(0o600)
    target.chmod(mode := 0o710 if out == "out" else 0o400)

    assert cli(*arguments(out), "--overwrite").code == 0
    assert Path(out).is_symlink()
    assert list(Path("store").iterdir()) == [target]
    assert b"old" not in contents(Path("store")).values()
    modes = {file: stat.S_IMODE(file.stat().st_mode) for file in [*files, target]}
    assert modes == dict.fromkeys(files, 0o600) | {target: mode}


def test_what_replaces_a_private_file_is_private_while_it_is_written():
    path = write(Path("é" * 125), "old")  # a name with no room for an ending
    path.chmod(0o600)
    with whole_file(path) as partial:
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600


@pytest.mark.parametrize("out", COMMANDS)
def test_a_link_to_a_pipe_is_not_replaced(out, cli):
    os.mkfifo("pipe")
    Path(out).symlink_to("pipe")
    assert cli(*arguments(out)).code == 2
    assert Path("pipe").is_fifo()


def test_a_model_in_an_mlflow_folder_is_not_replaced(cli):
    write(Path("run/MLmodel"), "flavors:\n  lightgbm:\n    data: named.txt\n")
    model = shop.saved(Path("run"))
    before = contents(Path("run"))
    patched = debias.wrap("run", shop.training_rows()[0], method="operators")
    for writer in (patched.save, lambda path: debias.export(patched, path)):
        with pytest.raises(debias.DebiasError, match="would replace the input"):
            writer(model)
    assert "would replace the input" in cli("patch", "run", "-o", model).err
    assert contents(Path("run")) == before


@pytest.mark.parametrize(
    ("out", "sent"),
    [("out.json", "SIGTERM"), ("out.debias", "SIGTERM"), ("out.txt", "SIGHUP"), ("out", "SIGTERM")],
)
def test_a_signal_leaves_nothing_behind(out, sent):
    with paused(out) as process:
        process.send_signal(getattr(signal, sent))
        assert process.wait(PATIENCE) == 128 + getattr(signal, sent)
    assert names() == []


@pytest.mark.parametrize(
    ("words", "at"),
    [
        (arguments("out.csv"), "named.txt"),
        (arguments("out.csv"), "2.csv"),
        (arguments("out"), "0.csv"),
        (arguments("out.json"), ".partial"),
        (arguments("out.debias"), "named.txt"),
        (("inspect", "named.txt"), "named.txt"),
    ],
)
def test_an_interrupt_that_a_library_swallows_still_ends_the_run(words, at):
    swallowing = "with __import__('contextlib').suppress(BaseException): signal.raise_signal(2)"
    with shop.start(*words, before=on_opening(at, swallowing)) as process:
        message = process.communicate()[1]
    assert (process.returncode, message.splitlines()[-1]) == (130, b"Interrupted.")
    assert names() == []


def test_a_terminal_gets_escape_codes_as_text(cli):
    rows = shop.rows(2).assign(**{"\x1b[1mnote": ["\x1b[2J\x9b\u202e", "plain"]})
    words = ("score", "named.txt", write(Path("a.csv"), rows.to_csv()), "-o", "-", "--raw-text")
    words += ("--keep", rows.columns[-1])
    ours, theirs = os.openpty()
    with shop.start(*words, stdout=theirs) as process, os.fdopen(ours, "rb") as screen:
        process.communicate()
        os.close(theirs)
        shown = [screen.readline().decode().rpartition(",")[0] for _ in range(3)]
    assert shown == [r"\x1b[1mnote", r'"\x1b[2J\x9b\u202e"', '"plain"']
    assert "\x1b[2J\x9b\u202e" in cli(*words).out
