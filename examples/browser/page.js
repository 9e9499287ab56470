import { loadDetector } from "./detector.js";

const MAX_PIXELS = 16e6; // larger photos are scaled down, to fit WebAssembly's memory

const [fileInput, cameraButton, status, view, list] = ["file", "camera", "status", "view", "signs"].map(
  (id) => document.getElementById(id),
);
const detector = loadDetector("signs");
let stream = null;

async function showSigns(source, sourceWidth, sourceHeight) {
  const detect = await detector;
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (sourceWidth * sourceHeight)));
  const [width, height] = [sourceWidth, sourceHeight].map((side) => Math.ceil(side * scale));
  const frame = new OffscreenCanvas(width, height).getContext("2d");
  frame.fillStyle = "white"; // behind transparent pixels, as in tsr detect
  frame.fillRect(0, 0, width, height);
  frame.drawImage(source, 0, 0, width, height);
  const start = performance.now();
  const signs = await detect(frame.getImageData(0, 0, width, height));
  status.textContent = `Signs: ${signs.length}, in ${Math.round(performance.now() - start)} ms.`;
  drawSigns(frame.canvas, signs);
  list.replaceChildren(...signs.map(createListItem));
}

function drawSigns(image, signs) {
  [view.width, view.height] = [image.width, image.height];
  const context = view.getContext("2d");
  const fontSize = Math.max(14, image.width / 50);
  context.drawImage(image, 0, 0);
  context.font = `bold ${fontSize}px sans-serif`;
  context.lineWidth = fontSize / 6;
  context.fillStyle = "lime";
  for (const [index, { box }] of signs.entries()) {
    const [left, top, right, bottom] = box;
    context.strokeStyle = "lime";
    context.strokeRect(left, top, right - left, bottom - top);
    context.strokeStyle = "black";
    const label = [index + 1, left, Math.max(top - fontSize / 3, fontSize)];
    context.strokeText(...label);
    context.fillText(...label);
  }
}

function createListItem({ box, name, confidence }) {
  const item = document.createElement("li");
  item.textContent = `${name}, ${Math.round(100 * confidence)}%`;
  Object.assign(item.dataset, { box, name, confidence });
  return item;
}

async function showPhoto(file) {
  if (!file) return;
  stopCamera();
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can decode.`);
  });
  await showSigns(bitmap, bitmap.width, bitmap.height);
  bitmap.close();
}

async function runCamera() {
  if (!navigator.mediaDevices) throw new Error("The camera needs HTTPS or localhost.");
  cameraButton.disabled = true;
  const constraints = { video: { facingMode: "environment", width: { ideal: 1280 } } };
  const opened = await navigator.mediaDevices
    .getUserMedia(constraints)
    .finally(() => (cameraButton.disabled = false));
  stream = opened;
  cameraButton.textContent = "Stop camera";
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  video.srcObject = opened;
  await video.play();
  while (stream === opened) {
    await showSigns(video, video.videoWidth, video.videoHeight);
    await new Promise(requestAnimationFrame);
  }
}

function stopCamera() {
  stream?.getTracks().forEach((track) => track.stop());
  stream = null;
  cameraButton.textContent = "Start camera";
}

function showError(error) {
  stopCamera();
  status.textContent = error.message ?? String(error);
  list.replaceChildren();
  view.width = view.height = 0;
}

detector.then(() => (status.textContent = "Ready."), showError);
fileInput.addEventListener("change", () => showPhoto(fileInput.files[0]).catch(showError));
cameraButton.addEventListener("click", () => (stream ? stopCamera() : runCamera().catch(showError)));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  showPhoto(event.dataTransfer.files[0]).catch(showError);
});
