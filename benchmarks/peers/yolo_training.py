"""Trains YOLO26n from random weights on ./train for some seconds, and searches ./test.

python yolo_training.py SECONDS    (writes found.json: boxes, class ids and confidences a photo)
"""

import json
import os
import sys
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(Path.cwd())}

import torch
from ultralytics import YOLO

SIZE = 320  # at the usual 640, two cores would not get through the photos once


def main() -> None:
    names = Path("classes.txt").read_text(encoding="utf-8").splitlines()
    data = {"path": str(Path.cwd()), "train": "train", "val": "val", "names": names}
    Path("data.yaml").write_text(json.dumps(data))
    model = YOLO("yolo26n.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.process_cpu_count()))
    model.train(
        data="data.yaml", time=float(sys.argv[1]) / 3600, imgsz=SIZE, device="cpu",
        pretrained=False, fliplr=0, amp=False, val=False, plots=False, project=str(Path.cwd()),
    )  # fmt: skip
    found = {
        Path(result.path).name: [
            column.tolist() for column in (result.boxes.xyxy, result.boxes.cls, result.boxes.conf)
        ]
        for result in model.predict("test", conf=0.001, imgsz=SIZE, stream=True, verbose=False)
    }
    Path("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
