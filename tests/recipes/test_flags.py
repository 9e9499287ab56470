"""Flags, flag files and recipes."""

import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsr_jax import recipes
from tsr_jax.config import Config
from tsr_jax.errors import UserError
from tsr_jax.main import dispatch_command
from tsr_jax.recipes import flagfiles, flags, load_recipe
from tsr_jax.storage.runs import read_run

CLEAN = "# Mine\n--epochs=3\n--conv_widths=4,8\n--noshuffle\n--data_dir=my signs\n"
EXPECTED = Config().replace(
    recipe="mine", epochs=3, conv_widths=(4, 8), shuffle=False, data_dir="my signs"
)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TSR_DATA_DIR", raising=False)


def write_flag_file(content, name="mine.flags"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def parse_command_line(*arguments):
    given, _ = flags.split_arguments(arguments, recipes.SETTINGS)
    return recipes.parse_config(given)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n\t"),
        CLEAN.replace("=", " = ").replace("4,8", "4, 8"),
        CLEAN.replace("=", " ").replace("--noshuffle", "--shuffle false"),
        CLEAN.replace("my signs", '"my signs"'),
        CLEAN.replace("conv_widths", "conv-widths"),
        CLEAN.replace("Mine", "Straße"),
    ],
)
def test_a_flag_file_reads_the_same_however_it_was_saved(content):
    assert load_recipe(write_flag_file(content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("--seed=1\nepochs=3", "line 2: 'epochs=3' is not a flag"),
        ("--workdir=out  # here", "line 1: something follows --workdir"),
        ("--workdir=out --epochs=3", "line 1: something follows --workdir"),
        ("--workdir\n--epochs=3", "line 1: --workdir has no value"),
        ("\n--epoch=3", "line 2: There is no flag --epoch here. Did you mean --epochs?"),
        ("--dropout=0,5", "line 1: --dropout=0,5 is not valid: it takes a number"),
        ("--flagfile=mine.flags", "in a loop"),
        ("--seed=1\n--data_dir=Straße".encode("cp1252"), "is not UTF-8"),
        ("--workdir=~no-such-user/run", "--workdir=~no-such-user/run: there is no such home"),
        ("# Nothing\n", "holds no flags"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        pytest.param("#" * 200_000, "over 100,000 characters", id="huge"),
    ],
)
def test_a_faulty_flag_file_is_named_with_the_cause(content, message):
    with pytest.raises(UserError, match=r"mine\.flags") as caught:
        load_recipe(write_flag_file(content))
    assert message in str(caught.value)


@pytest.mark.parametrize("line", [["predict", ""], ["sweep", "x", "--data_dir", ""]])
def test_an_unset_variable_is_refused(line):
    with pytest.raises(UserError, match=r"Name the images|--data_dir is empty"):
        dispatch_command(line)


@pytest.mark.parametrize(
    ("name", "text"), [("config.json", '{"data_dir": 3}'), ("history.json", "[1]")]
)
def test_a_miswritten_file_of_a_run_is_named(tmp_path, name, text):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=name):
        read_run(tmp_path)


def test_a_nested_file_is_found_beside_its_parent_and_does_not_name_the_run():
    write_flag_file("--epochs=7", "base.flags")
    write_flag_file("--flagfile=lenet_rgb\n--epochs=3\n--seed=4", "ours/base.flags")
    config = load_recipe(write_flag_file("--flagfile=base.flags\n--seed=5", "ours/mine.flags"))
    assert config == load_recipe("lenet_rgb", epochs=3, seed=5, recipe="mine")


@pytest.mark.parametrize("name", flagfiles.list_shipped_files())
def test_each_shipped_recipe_is_found_outside_the_checkout(name):
    config = load_recipe(name)
    assert config.run.recipe == name
    assert config == load_recipe(f"{name}.flags") == load_recipe(f"experiments/{name}.flags")


def test_a_shipped_recipe_never_replaces_the_users_file():
    with pytest.raises(UserError, match=r"no \.flags file 'ours/lenet\.flags'"):
        load_recipe("ours/lenet.flags")
    assert (
        load_recipe(write_flag_file("--epochs=3", "experiments/lenet.flags")).training.epochs == 3
    )


def test_the_command_line_wins_in_any_order():
    config = parse_command_line("--epochs", "3", "--flagfile", "lenet_rgb", "--noreport")
    assert config == load_recipe("lenet_rgb", epochs=3, report=False)


def test_the_default_recipe_is_the_gray_lenet():
    assert parse_command_line() == load_recipe("lenet")


def test_the_environment_gives_the_data_unless_a_flag_does(monkeypatch):
    monkeypatch.setenv("TSR_DATA_DIR", "usual")
    assert parse_command_line().data.data_dir == "usual"
    assert parse_command_line("--data_dir=~/x").data.data_dir == str(Path.home() / "x")
    assert parse_command_line("--dataset=drawn").data.data_dir == ""


def test_every_setting_survives_being_written_as_a_flag():
    config = load_recipe("fast", dense_widths=[], workdir="a b=c")
    assert load_recipe("lenet", **config.to_dict()) == config


@given(
    st.sampled_from([spec.name for spec in recipes.SETTINGS] + ["flagfile", "noreport", "undefok"]),
    st.sampled_from(["", "nan", "-inf", "1e999", "-1", "9" * 400, "1,,", "~nobody", "x" * 300])
    | st.text(max_size=8),
)
def test_any_value_gives_settings_or_a_message(name, value):
    with contextlib.suppress(UserError):
        config = parse_command_line(f"--{name}={value}")
        assert all(value == value for value in config.to_dict().values())  # no NaN
