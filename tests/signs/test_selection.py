"""What --signs selects."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsr_jax.errors import UserError
from tsr_jax.signs.catalogue import get_catalogue_classes, load_catalogue
from tsr_jax.signs.classes import GTSRB, Classes
from tsr_jax.signs.selection import select_signs

ALL = get_catalogue_classes()
OWN = Classes.from_names(("gate", "2", "Stop"))


@pytest.fixture(scope="module")
def read_list(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "signs.csv"

    def read_ids(text, classes=ALL):
        path.write_bytes(text.encode())
        return select_signs(str(path), classes).ids

    return read_ids


def get_class_id(meaning):
    return ALL.meanings.index(meaning)


def test_all_gtsrb_and_a_country():
    assert select_signs(None, OWN).ids == (0, 1, 2)
    assert select_signs("GTSRB", ALL).ids == tuple(range(43))
    assert not any(select_signs("gtsrb", ALL).codes)
    german = select_signs("de", ALL)
    assert (german.country, german.codes[get_class_id("regulatory--no-parking")]) == (
        "DE",
        "DE:286",
    )
    assert get_class_id("warning--kangaloo-crossing") not in german.ids
    assert select_signs("DE", GTSRB).ids == tuple(range(43))


def test_uk_and_a_country_without_a_list():
    assert select_signs("uk", ALL).country == "GB"
    selection = select_signs("PE", ALL)
    assert (selection.country, len(selection.ids), any(selection.codes)) == ("PE", len(ALL), False)


def test_taught_classes_stay_selected_in_a_country():
    taught = Classes((*GTSRB.names, "gate"), (*GTSRB.meanings, None))
    assert 43 in select_signs("FR", taught).ids
    assert 43 not in select_signs("gtsrb", taught).ids


@pytest.mark.parametrize(
    ("signs", "classes", "message"),
    [("ZZ", ALL, "ISO country"), ("", ALL, "is not"), ("DE", OWN, "its own"), ([1], ALL, "list")],
)
def test_invalid_value(signs, classes, message):
    with pytest.raises(UserError, match=message):
        select_signs(signs, classes)


@pytest.mark.parametrize(
    "text",
    [
        "regulatory--yield\nregulatory--stop--g1\n",
        "\ufeff# ours\r\n\r\n YIELD \r\nde:206\r\n14\r\n",
        '"Yield";;\n;;\n"Stop";;\n',
        "13,Yield\n14.0,Stop\n",
        "Signs\n\nId;Name;Count\n1;Yield;5\n2;Stop;7\n",
        "Code\tName\nDE:205\tVorfahrt gewähren\nFR:AB4\tArrêt\n",
        "class_id,note\n13,x\n14,\n",
        "signs\nYield\nStop",
    ],
)
def test_files_as_people_write_them(text, read_list):
    assert read_list(text) == (13, 14)


def test_codes_with_values(read_list):
    assert read_list("Speed limit (50)\nspeed limit (30 mph)") == (1, 2)
    assert read_list("DE:274.1") == (get_class_id("regulatory--speed-limit-zone"),)
    assert read_list("FR:B14[50]") == (2,)
    assert {1, 2, 3} < set(read_list("FR:B14"))
    assert read_list("DE:265[3.8]") == (get_class_id("regulatory--height-limit"),)


def test_a_models_own_classes(read_list):
    assert read_list("GATE\n2\n", OWN) == (0, 1)
    assert read_list("id\n2\n", OWN) == (2,)


def test_signs_that_the_model_lacks_are_skipped(read_list, caplog):
    assert read_list("Stop\nNo parking\n", GTSRB) == (14,)
    assert "no class for 1 of" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Stop\nregulatory--no-parkng\n", "line 2.*Did you mean regulatory--no-parking"),
        ("id,name\n14,Stpo\n", "line 2: 'Stpo'"),
        ("Stop,12\n", "line 1.*one sign"),
        ("FR:B14[51]\n", "line 1"),
        ("9999\n", "0 to"),
        ("meaning,count\n,3\n", "line 2: there is no sign"),
        ("\n", "lists none"),
        pytest.param("Stop\n" * 2**18, "limit", id="long"),
    ],
)
def test_invalid_file(text, message, read_list):
    with pytest.raises(UserError, match=message):
        read_list(text)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(load_catalogue()), st.integers(0, 2)), min_size=1, max_size=9
    )
)
def test_any_mix_of_spellings(read_list, samples):
    lines = [(entry.meaning, entry.name, str(entry.id))[spelling] for entry, spelling in samples]
    assert set(read_list("\n".join(lines))) == {entry.id for entry, _ in samples}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["Stop", "id", "name", "7", *',;"\n\r\t\0[# é']), max_size=12))
def test_any_text_gives_ids_or_a_message(read_list, fragments):
    try:
        assert set(read_list("".join(fragments))) <= {7, 14, 77, 777}
    except UserError as error:
        assert "signs.csv" in str(error)
