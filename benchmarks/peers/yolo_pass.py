"""Seconds that YOLO26n's bare network takes on a frame. Its weights do not change its time.

python yolo_pass.py WIDTH HEIGHT    (leaves yolo26n.onnx in the working directory)
"""

import json
import os
import sys
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import onnxruntime
import openvino
import timing


def main() -> None:
    width, height = (-(-int(side) // 32) * 32 for side in sys.argv[1:])
    file = Path("yolo26n.onnx")
    if not file.exists():
        from ultralytics import YOLO

        YOLO("yolo26n.yaml").export(format="onnx", imgsz=(height, width))
    frame = np.random.default_rng(0).random((1, 3, height, width), np.float32)
    request = openvino.compile_model(file, "CPU").create_infer_request()
    seconds = {
        "YOLO26n, OpenVINO": timing.measure_median_seconds(lambda: request.infer(frame), 1.5)
    }
    session = onnxruntime.InferenceSession(file)
    feed = {session.get_inputs()[0].name: frame}
    seconds["YOLO26n, ONNX Runtime"] = timing.measure_median_seconds(
        lambda: session.run(None, feed), 1
    )
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
