import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from drives import make_northward_fixes, write_gpx, write_video

import tsr_jax
from tsr_jax.drawing import draw_signs
from tsr_jax.errors import UserError
from tsr_jax.surveying import distributed

# A network namespace with only a loopback interface.
OFFLINE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
# Ray's API server and its TPU detection would query metadata servers, so neither is started.
SURVEY_ON_LOCAL_CLUSTER = """
import os, secrets, subprocess, sys
from unittest import mock
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
os.environ["RAY_worker_niceness"] = "0"  # at the default of 15, other tests starve the workers
import ray
with mock.patch("ray._private.node.Node.start_api_server"):
    context = ray.init("local", num_cpus=2, include_dashboard=False, resources={"TPU": 0})
address = context.address_info["gcs_address"]
assert address.startswith("127."), address
driver = '''
import sys
from tsr_jax.main import main
from tsr_jax.surveying.search import SignSearcher
del SignSearcher.search  # only the workers, which import their own, can search
sys.exit(main(sys.argv[1:]))
'''
command = [sys.executable, "-c", driver, "survey", f"--ray_address={address}", *sys.argv[2:]]
sys.exit(subprocess.call(command, cwd=sys.argv[1]))
"""


@pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")
def test_workers_find_what_one_process_does(tmp_path, monkeypatch):
    if not shutil.which("unshare") or subprocess.call([*OFFLINE, "true"]):
        pytest.skip("needs a network namespace")
    for name, sign in zip("ab", draw_signs(np.array([13, 14]), 64, 0), strict=True):
        frame = np.pad(sign, ((32, 32), (96, 32), (0, 0)), constant_values=128)
        write_video(tmp_path / f"{name}.mp4", [frame] * 8)
    content = write_video(tmp_path / "broken.mp4", [frame] * 8, flags="faststart").read_bytes()
    (tmp_path / "broken.mp4").write_bytes(content[: content.index(b"mdat") + 4])  # only its header
    write_gpx(tmp_path / "track.gpx", make_northward_fixes())
    arguments = [tmp_path, "--gpx=track.gpx", "--format=jsonl", "."]
    command = [*OFFLINE, sys.executable, "-c", SURVEY_ON_LOCAL_CLUSTER, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert process.returncode == 1 and "A worker failed on broken.mp4" in process.stderr
    monkeypatch.chdir(tmp_path)
    expected = [json.dumps(sign.as_dict()) for sign in tsr_jax.survey(".", gpx="track.gpx")]
    assert len(expected) == 2 and process.stdout.splitlines() == expected


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(distributed, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"tsr_jax\[ray\]"):
        tsr_jax.survey("drive.mp4", ray_address="auto")
