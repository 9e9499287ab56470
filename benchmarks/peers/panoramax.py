"""Runs Panoramax's YOLO11n sign detector: `python panoramax.py WEIGHTS PATHS.json`.

Prints JSON with each photo's boxes, and the median seconds per photo. The settings are those of
Panoramax's service: a confidence of 0.3 at 1,024 pixels, and also at 2,048 for larger photos.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torchvision
from PIL import Image, ImageOps
from ultralytics import YOLO


def main() -> None:
    model = YOLO(sys.argv[1])
    sign_ids = [index for index, name in model.names.items() if name == "sign"]
    results, durations = [], []
    for path in json.loads(Path(sys.argv[2]).read_text()):
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        start = time.perf_counter()
        rows = torch.cat([
            model(image, conf=0.3, imgsz=size, classes=sign_ids, verbose=False)[0].boxes.data
            for size in (1024, 2048)
            if size == 1024 or max(image.size) >= size
        ])  # fmt: skip
        kept = torchvision.ops.nms(rows[:, :4], rows[:, 4], 0.5)
        durations.append(time.perf_counter() - start)
        results.append(rows[kept, :4].tolist())
    print(json.dumps({"boxes": results, "seconds": statistics.median(durations)}))


if __name__ == "__main__":
    main()
