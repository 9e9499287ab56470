// The selected sign's frame, its facts and the rename field. Survey text never becomes markup.
const getElement = (id) => document.getElementById(id);
const inlineImages = document.querySelectorAll(".image");

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// `image` is an index into the inline images, a relative URL, or null.
function setImage(element, image, attribute = "src") {
  if (image === null) element.removeAttribute(attribute);
  else if (element.image !== image) {
    element.setAttribute(attribute, typeof image === "number" ? `data:image/webp;base64,${inlineImages[image].textContent}` : image);
  }
  return Object.assign(element, { image });
}

const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;
const formatDate = (time) => time?.slice(0, 10) ?? "";
const formatValue = ({ value, unit }) => (value == null ? "" : `${value} ${unit ?? ""}`.trim());
const formatStatus = (status) => status?.replace("_", " ");
const formatPlate = (plate) => plate.text || formatValue(plate) || plate.meaning?.split("--")[1]?.replaceAll("-", " ") || plate.code || "not read";

function formatName(sign) {
  const hasValueInName = sign.name.match(/\d+(\.\d+)?/g)?.includes(String(sign.value));
  return hasValueInName ? sign.name : `${sign.name} ${formatValue(sign)}`.trim();
}

function formatMoment({ time, path, last_seen }) {
  if (time === null) return last_seen?.slice(11, 19) ?? path.split("/").at(-1);
  const tenths = Math.round(time * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function describeSign({ current, detected, edit, isRecordingRejected }) {
  const times = [...new Set([current.first_seen, current.last_seen].map(formatDate))];
  const confidence = detected.confidence === null ? "" : formatPercent(detected.confidence);
  return [
    isRecordingRejected && "recording rejected",
    current.code ?? "no code",
    ...current.plates.map((plate) => `plate: ${formatPlate(plate)}`),
    formatStatus(current.status),
    current.osm_status && `OSM: ${current.osm_status} ${current.osm_id ?? ""}`.trim(),
    edit?.class || edit?.value ? `detected as ${formatName(detected)} ${confidence}` : confidence && `confidence ${confidence}`,
    current.latitude !== null && `${current.latitude.toFixed(6)}, ${current.longitude.toFixed(6)}`,
    edit?.position ? "moved" : current.position_error !== null && `±${current.position_error} m`,
    current.direction !== null && `faces ${Math.round(current.direction)}°`,
    current.time === null ? current.path : `${current.path} at ${formatMoment(current)}`,
    times.join(" to "),
    current.sightings > 1 && `${current.sightings} sightings`,
    `id ${current.id}`,
  ].filter(Boolean).join(" · ");
}

function renderFrame(svg, sign, { isZoomed = false } = {}) {
  const [image, rectangle] = svg.children;
  const [width, height] = sign.size ?? [1, 1];
  const [left, top, right, bottom] = sign.size ? sign.detected.box : [0, 0, 0, 0];
  const getBounds = (margin) => ({ x: left - margin, y: top - margin, width: right - left + 2 * margin, height: bottom - top + 2 * margin });
  const zoomed = getBounds(Math.max(right - left, bottom - top, width / 14));
  svg.setAttribute("viewBox", isZoomed ? Object.values(zoomed).join(" ") : `0 0 ${width} ${height}`);
  setImage(image, sign.frame, "href");
  Object.entries({ width, height }).forEach((attribute) => image.setAttribute(...attribute));
  Object.entries(getBounds(sign.size ? width / 200 : 0)).forEach((attribute) => rectangle.setAttribute(...attribute));
}

function renderComparison({ previous, current, crop, frame }) {
  getElement("view").hidden = frame === null;
  getElement("comparison").hidden = !previous && !current.plates.length;
  getElement("before").hidden = !previous;
  const renderFigure = (id, image, ...lines) => {
    const [element, caption] = getElement(id).children;
    setImage(element, image);
    caption.textContent = lines.filter(Boolean).join("\n");
  };
  if (previous) renderFigure("before", previous.crop, `Before: ${formatName(previous)}`, formatDate(previous.last_seen));
  if (frame === null) renderFigure("after", null, `Now: ${formatStatus(current.status)}`);
  else renderFigure("after", crop, (previous ? "Now: " : "") + formatName(current), ...current.plates.map(formatPlate), previous && formatDate(current.last_seen));
}

function renderDetail(sign, catalogue) {
  for (const id of ["viewer", "detail"]) getElement(id).style.visibility = sign ? "" : "hidden";
  if (!sign) return;
  const { current } = sign;
  renderFrame(getElement("frame"), sign);
  renderComparison(sign);
  getElement("rename").value = current.name;
  getElement("value").value = current.value ?? "";
  const units = [...new Set([current.unit, ...catalogue.getUnits(current, sign.detected), ""].filter((unit) => unit !== null))];
  getElement("unit").replaceChildren(...units.map((unit) => new Option(unit || "no unit", unit)));
  if (current.value !== null) getElement("unit").value = current.unit ?? "";
  getElement("accept").ariaPressed = sign.edit?.verdict === "accepted";
  getElement("reject").textContent = sign.edit?.verdict === "rejected" ? "Restore" : "Reject";
  getElement("reject-recording").disabled = !sign.recording;
  getElement("facts").textContent = describeSign(sign);
}

// A combobox over the classes. Enter commits the highlighted option, and Escape cancels.
class RenameField {
  constructor(input, popup, { search, onCommit, onClose }) {
    Object.assign(this, { input, popup, options: [], index: 0 });
    const commit = (option) => {
      this.showOptions([]);
      if (option) onCommit(option);
    };
    input.onfocus = () => input.select();
    input.oninput = () => this.showOptions(search(input.value));
    input.onblur = () => commit(this.options[this.index]?.isExact && this.options[this.index]);
    input.onkeydown = (event) => {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (event.isComposing || !(step || ["Enter", "Escape"].includes(event.key))) return;
      event.preventDefault();
      if (step) return this.showOptions(this.options, (this.index + step + this.options.length) % this.options.length);
      commit(event.key === "Enter" && this.options[this.index]);
      onClose();
    };
    popup.onmousedown = (event) => event.preventDefault(); // keeps the focus in the input
    popup.onclick = (event) => {
      commit(this.options[[...popup.children].indexOf(event.target)]);
      onClose();
    };
  }

  showOptions(options, index = 0) {
    Object.assign(this, { options, index });
    const createOption = ({ label }, row) => createElement("li", { id: `option-${row}`, role: "option", ariaSelected: row === index }, label);
    this.popup.replaceChildren(...options.map(createOption));
    this.popup.hidden = !options.length;
    this.popup.children[index]?.scrollIntoView({ block: "nearest" });
    this.input.ariaExpanded = options.length > 0;
    this.input.setAttribute("aria-activedescendant", options.length ? `option-${index}` : "");
  }
}
