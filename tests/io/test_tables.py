import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import write_files

from tsr_jax.errors import UserError
from tsr_jax.io.csv_writer import create_csv_writer
from tsr_jax.io.tables import IMAGE_COLUMNS, decode_text, parse_table, read_image_labels


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.png,stop\nb.png,Zone 30\n",
        "\ufeffPATH;Label\r\na\\1.png;stop\r\n;\r\n\r\nb.png;Zone 30",
        "My signs, 2024\n\nClass\tNote\tFile name\nstop\t\ta/1.png\nZone 30\tx, y\tb.png\n",
        'sep=,\r"path", "label",,\r ./a/1.png , stop,,\rpath,label\r# more\rb.png,"Zone 30"\r',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    write_files(tmp_path, {"t.csv": text, "a/1.png": "", "b.png": ""})
    expected = {tmp_path / "a/1.png": "stop", tmp_path / "b.png": "Zone 30"}
    assert read_image_labels(tmp_path / "t.csv") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "needs a header"),
        (b"path,label\n\na.png,\n", "line 3: there is no label"),
        (b"path,label\na.png,left, or right\n", "line 2: 3 cells"),
        (b'path,label\na.png,"stop\nb.png,yield\n', "line 2: .*quote"),
        (b"path,label\na.png,stop\0\0", "line 2: a zero byte"),
        (b"path,label\na.png,#N/A\n", "line 2: #N/A is a spreadsheet's error"),
        (b"path,label\na.png,1\nC:\\me\\b.png,2\n", "line 3: there is no file"),
        (b"path,label,label\na.png,1,2\n", "two columns"),
        (b"path,label\na.png,1\na.png,2\n", "line 3: a.png is already labelled"),
    ],
)
def test_errors_are_named_with_their_line(tmp_path, content, message):
    write_files(tmp_path, {"t.csv": content, "a.png": ""})
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_image_labels(tmp_path / "t.csv")


@given(st.text('ab,;"\n\r\t\0 #', max_size=40))
def test_any_text_gives_whole_rows_or_a_message(body):
    required = ("path", "label")
    try:
        rows = list(parse_table(f"path,label\n{body}".encode(), "t", IMAGE_COLUMNS, required))
    except UserError as error:
        assert str(error).startswith("t, line")
    else:
        assert all(row.cells["path"] and row.cells["label"] for row in rows)


def test_written_text_is_never_a_formula():
    file = io.StringIO()
    create_csv_writer(file).writerows([["=1+1", "@x", -1.5, "a,b", "a\r=b"]])
    cells = next(csv.reader(io.StringIO(file.getvalue(), newline="")))
    assert cells == ["'=1+1", "'@x", "-1.5", "a,b", "a\r=b"]


def read_labels(content):
    return [row.cells["label"] for row in parse_table(content, "t", IMAGE_COLUMNS, ("label",))]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["Halt", "Vorfahrt gewähren", "Vorfahrtstraße"]),
        ("cp1252", ["Arrêt", "Cédez le passage", "Priorité à droite"]),
        ("cp1252", ["Señal", "Prohibición"]),
        ("cp1250", ["Ustąp pierwszeństwa", "Przejście"]),
        ("cp1251", ["Стоп", "Уступите дорогу"]),
        ("cp932", ["止まれ", "徐行", "一方通行"]),
        ("utf-16", ["Straße", "止まれ"]),
        ("utf-16-le", ["Straße", "#1", "#STOP"]),
    ],
)
def test_tables_in_each_regions_encoding(encoding, labels):
    text = "path;label\n" + "".join(f"img{n}.png;{label}\n" for n, label in enumerate(labels * 5))
    assert read_labels(text.encode(encoding)) == labels * 5


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=20))
def test_utf8_is_never_taken_for_another_encoding(label):
    assert decode_text(f"path,label\na.png,{label}".encode(), "t") == f"path,label\na.png,{label}"


@pytest.mark.parametrize(
    "cell",
    [
        *("#NV", "#N/D", "#N/B", "#I/T", "#YOK", "#WERT!", "#¡VALOR!", "#¿NOMBRE?", "#DIV/0!"),
        *("#ЗНАЧ!", "#\u041d/\u0414", "#HIÁNYZIK", "#NENÍ_K_DISPOZICI", "#####", "Err:502"),
    ],
)
def test_a_failed_formula_in_any_language_names_its_line(cell):
    with pytest.raises(UserError, match=r"line 3: .* is a spreadsheet's error"):
        read_labels(f"path;label\na.png;stop\nb.png;{cell}\n".encode())
