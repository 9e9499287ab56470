// Runs the file that `tsr export --frame_size=any` writes. Independent of the page.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

/** Load NAME.onnx and NAME.json. Returns an async function from ImageData to a list of signs. */
export async function loadDetector(name) {
  const [model, labels] = await Promise.all([
    fetchFile(`${name}.onnx`).then((response) => response.arrayBuffer()),
    fetchFile(`${name}.json`).then((response) => response.json()),
  ]);
  if (labels.frame_size !== "any") {
    throw new Error(`${name}.onnx must be exported with --frame_size=any.`);
  }
  const session = await ort.InferenceSession.create(model);

  return async ({ data, width, height }) => {
    const image = new ort.Tensor("uint8", dropAlpha(data), [height, width, 3]);
    const { boxes, class_ids, confidences } = await session.run({ image });
    return Array.from(class_ids.data, (classId, index) => ({
      box: [...boxes.data.subarray(4 * index, 4 * index + 4)],
      name: labels.class_names[classId] ?? "unknown",
      confidence: confidences.data[index],
    }));
  };
}

async function fetchFile(path) {
  const response = await fetch(path, { cache: "no-cache" });
  if (!response.ok) {
    throw new Error(`${path} is missing. Write it with tsr export --frame_size=any.`);
  }
  return response;
}

function dropAlpha(rgba) {
  const rgb = new Uint8Array((rgba.length / 4) * 3);
  for (let source = 0, target = 0; source < rgba.length; source += 4, target += 3) {
    rgb[target] = rgba[source];
    rgb[target + 1] = rgba[source + 1];
    rgb[target + 2] = rgba[source + 2];
  }
  return rgb;
}
