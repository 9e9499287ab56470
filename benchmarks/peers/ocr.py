"""Prints RapidOCR's text lines for each image argument, and its CPU time, as one line of JSON."""

import json
import os
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def main() -> None:
    from rapidocr import RapidOCR

    engine, results = RapidOCR(), {}
    for mode, use_detector in ("default", True), ("recognizer only", False):
        engine(sys.argv[1], use_det=use_detector, use_cls=use_detector)
        start = time.process_time()
        outputs = [
            engine(path, use_det=use_detector, use_cls=use_detector) for path in sys.argv[1:]
        ]
        texts = [list(getattr(output, "txts", None) or ()) for output in outputs]
        results[mode] = {"texts": texts, "seconds": time.process_time() - start}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
