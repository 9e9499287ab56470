"""The packaged tables, and the command that lists them."""

import json
import re
import subprocess
import sys

import pytest

from tsr_jax.main import main
from tsr_jax.signs.catalogue import get_catalogue_classes, load_catalogue
from tsr_jax.signs.classes import GTSRB
from tsr_jax.signs.codes import list_countries
from tsr_jax.signs.countries import get_country_meanings
from tsr_jax.signs.gtsrb import GTSRB_MIRRORS
from tsr_jax.signs.selection import select_signs

BY_MEANING = {entry.meaning: entry for entry in load_catalogue()}


def test_gtsrb_comes_first_and_every_class_is_distinct():
    classes = get_catalogue_classes()
    assert (classes.names[:43], classes.meanings[:43]) == (GTSRB.names, GTSRB.meanings)
    assert [entry.id for entry in load_catalogue()] == list(range(len(classes)))
    assert len({name.lower() for name in classes.names}) == len(BY_MEANING) == len(classes) >= 800
    for entry in load_catalogue():
        assert re.fullmatch(r"[a-z]+--[a-z0-9]+(-[a-z0-9]+)*", entry.meaning)
        assert entry.commonness in (1, 2, 3)


def test_mirrors_are_mutual_and_agree_with_gtsrb():
    for entry in load_catalogue():
        if entry.mirror:
            assert BY_MEANING[entry.mirror].mirror == entry.meaning
            assert not re.search(r"\d", entry.meaning)
    for label, mirrored in GTSRB_MIRRORS.items():
        assert load_catalogue()[label].mirror == GTSRB.meanings[mirrored]


@pytest.mark.parametrize("country", list_countries())
def test_a_country_has_the_common_signs(country):
    meanings = get_country_meanings(country)
    for name in ("stop", "yield", "no-parking", "keep-right", "maximum-speed-limit-15"):
        assert f"regulatory--{name}" in meanings


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], "(50)"), (["--signs=us"], "(50mph)"), (["--signs=gtsrb"], "(50km/h)")],
)
def test_the_command_gives_a_unit_only_where_known(flags, expected, capsys):
    assert main(["signs", "--format=jsonl", *flags, "regulatory--maximum-speed-limit-50"]) == 0
    assert json.loads(capsys.readouterr().out)["name"] == f"Speed limit {expected}"


def test_the_command_filters_by_every_word(capsys):
    assert main(["signs", "--signs=de", "--format=jsonl", "STOP", "de:206"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "class_id": 14,
        "name": "Stop",
        "meaning": "regulatory--stop",
        "code": "DE:206",
    }
    assert main(["signs", "--signs=gtsrb", "yield"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == ["13", "Yield", "regulatory--yield"]
    assert main(["signs", "unicorn"]) == 2
    assert "No sign matches 'unicorn'" in capsys.readouterr().err


@pytest.mark.parametrize("signs", [None, "CA"])
def test_its_csv_is_a_list_of_signs(signs, capsys, tmp_path):
    assert main(["signs", "--format=csv", *([f"--signs={signs}"] if signs else [])]) == 0
    (tmp_path / "signs.csv").write_text(capsys.readouterr().out, encoding="utf-8")
    classes = get_catalogue_classes()
    assert select_signs(tmp_path / "signs.csv", classes).ids == select_signs(signs, classes).ids


def test_it_needs_no_jax():
    script = "import sys, tsr_jax.main as m; m.main(['signs']); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
