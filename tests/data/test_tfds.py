import hashlib
import http.server
import io
import shutil
import ssl
import subprocess
import sys
import threading

import certifi
import numpy as np
import pytest
from layouts import OFFICIAL, encode_image, list_contents, load_directory, make_zip, write_files

from tsr_jax.config import DataConfig
from tsr_jax.data import download, load_dataset
from tsr_jax.errors import UserError

ZIPS = {name: make_zip(members) for name, members in OFFICIAL.items()}


class Mirror(http.server.BaseHTTPRequestHandler):
    """The first part of the path says how to misbehave."""

    def do_GET(self):
        _, fault, name = self.path.split("/")
        self.server.requests.append(name)
        if fault == "absent":
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(ZIPS[name])))
        self.end_headers()
        self.wfile.write({"cut": ZIPS[name][:50], "wrong": ZIPS[name][::-1]}.get(fault, ZIPS[name]))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), Mirror)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    checksums = {name: (len(data), hashlib.sha256(data).hexdigest()) for name, data in ZIPS.items()}
    monkeypatch.setattr(download, "ARCHIVES", checksums)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TSR_CACHE_DIR", str(tmp_path / "cache"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(params=["Linux", "macOS or Windows"])
def any_system(request, monkeypatch):
    if request.param != "Linux":
        for name in {"array_record", *(n for n in sys.modules if n.startswith("array_record."))}:
            monkeypatch.setitem(sys.modules, name, None)
    return "array_record" if request.param == sys.platform.title() else "parquet"


def test_gtsrb_is_downloaded_once_and_equals_its_zips(server, any_system, tmp_path, capsys):
    dataset = load_dataset(DataConfig(mirror=f"{server.url}/good"))
    local = load_directory(write_files(tmp_path / "zips", ZIPS), class_names="gtsrb")
    assert (dataset.name, dataset.fingerprint) == ("gtsrb", local.fingerprint)
    next(tmp_path.rglob(f"gtsrb-train.{any_system}*")).write_bytes(b"damaged")
    larger = load_dataset(DataConfig(mirror=f"{server.url}/good", image_size=48))
    assert list_contents(larger) == list_contents(local)
    assert server.requests == list(download.ARCHIVES)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("fault", "message"), [("cut", "cut short"), ("wrong", "wrong checksum")])
def test_a_bad_download_is_rejected_and_leaves_nothing(server, tmp_path, fault, message):
    with pytest.raises(UserError, match=message):
        load_dataset(DataConfig(mirror=f"{server.url}/{fault}", drawn_if_offline=True))
    assert not list(tmp_path.rglob("*.zip"))
    assert len(load_dataset(DataConfig(mirror=f"{server.url}/good")).test) == 2


def test_drawn_signs_stand_in_only_when_allowed(server, monkeypatch):
    monkeypatch.setattr("tsr_jax.data.readers.drawn.IMAGES_PER_CLASS", (1, 1, 1))
    with pytest.raises(UserError, match=r"Cannot download .*--data_dir"):
        load_dataset(DataConfig(mirror=f"{server.url}/absent"))
    dataset = load_dataset(DataConfig(mirror=f"{server.url}/absent", drawn_if_offline=True))
    assert dataset.name == "drawn" and dataset.classes.is_gtsrb and "DRAWN" in dataset.notices[0]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_an_unverified_server_is_an_error_and_certifis_roots_count(server, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mirror -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    mirror = f"{server.url}/good".replace("http:", "https:")
    with pytest.raises(UserError, match="Cannot verify"):
        load_dataset(DataConfig(mirror=mirror, drawn_if_offline=True))
    monkeypatch.setattr(certifi, "where", lambda: certificate)
    assert {path.name for path in download.download_gtsrb(mirror).iterdir()} == set(ZIPS)


def test_a_set_that_needs_tensorflow_says_so(monkeypatch):
    import tensorflow_datasets as tfds

    class NeedsMore(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names="a"),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"image": np.zeros((4, 4, 3), np.uint8), "label": 0}
            tfds.core.utils.lazy_imports_utils.tensorflow.io.gfile.listdir(".")

    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(UserError, match="needs TensorFlow") as refusal:
        load_dataset(DataConfig(dataset="needs_more"))
    assert "Delete" not in str(refusal.value)


def test_any_image_classification_set_by_name():
    import tensorflow_datasets as tfds

    class TwoSigns(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["yield", "stop"])
            features = tfds.features.FeaturesDict({"photo": tfds.features.Image(), "sign": label})
            keys = ("photo", "sign")
            return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=keys)

        def _split_generators(self, dl_manager):
            splits = {"train": {1: 0, 2: 1}, "validation": {3: 1}, "test": {4: -1}}
            return {name: self._generate_examples(labels) for name, labels in splits.items()}

        def _generate_examples(self, labels):
            for number, label in labels.items():
                yield number, {"photo": io.BytesIO(encode_image(number)), "sign": label}

    dataset = load_dataset(DataConfig(dataset="two_signs"))
    assert list_contents(dataset) == {"train": {1: "yield", 2: "stop"}, "validation": {3: "stop"}}
    with pytest.raises(UserError, match="--dataset=no_such_set is not"):
        load_dataset(DataConfig(dataset="no_such_set"))
