"""The tutorials run as written, in reading order and in one folder, but on small budgets."""

import contextlib
import io
import json
import re
import shlex
from pathlib import Path

import pytest

import flapenv
from flapenv.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"
SMALLER = {
    "render": "--speed 4",
    "collect": "--episodes 40",
    "train": "--windows 3000",
    "evaluate": "--episodes 2 --beats 4",
    "timing": "--seeds 4",
}


def follow(page, folder):
    """Do what each block says. Returns the commands' results by name, and what Python printed."""
    results, names = {}, {}
    blocks = re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```$", (DOCS / page).read_text(), re.S | re.M)
    for language, file, code in blocks:
        steps = map(shlex.split, code.splitlines()) if language == "sh" else [[language]]
        for words in steps:
            with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
                if language == "toml":
                    Path(file).write_text(code)
                elif language == "python":
                    exec(compile(code, page, "exec"), names)
                    results["python"] = printed.getvalue()
                else:
                    assert main([*words[1:], *SMALLER.get(words[1], "").split(), "--json"]) == 0
                    results[words[1]] = json.loads(printed.getvalue())
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tutorials")


@pytest.fixture(scope="module")
def first(folder):
    return follow("tutorial-robot.md", folder)


def test_the_robot_trims_and_hovers(first, folder, examples):
    robots = [flapenv.load_vehicle(each / "my_robot.toml") for each in (folder, examples)]
    assert robots[0] == robots[1]
    assert first["trim"]["stable"] is False
    assert re.fullmatch(r"time_limit \d\.\d cm from the target\n", first["python"])
    assert (folder / "hover.gif").exists()


def test_a_surrogate_is_learned_judged_and_timed(first, folder):
    results = follow("tutorial-surrogate.md", folder)
    assert results["evaluate"]["reasons"]
    margins = results["timing"]["delay_margin_ms"]
    assert margins.keys() == {"physics", "learned"} and 20 < margins["physics"] < 160
    assert (folder / "delays/timing.html").exists()
