// Connects the list, the map, the edits, the filters and the keyboard.
const NUDGE_METERS = 0.5;
const content = JSON.parse(getElement("content").textContent);
const { signs } = content;
const createRecordParser = (keys) => {
  const template = JSON.parse(JSON.stringify(Object.fromEntries(keys.map((key) => [key, null])))); // has a fast layout in V8
  return (values) => {
    const record = { ...template };
    for (let index = 0; index < keys.length; index++) record[keys[index]] = values[index];
    return record;
  };
};
const [parseSign, parseView] = [content.keys, content.view_keys].map(createRecordParser);
for (const sign of signs) [sign.detected, sign.views] = [parseSign(sign.detected), sign.views.map(parseView)];
const filters = getElement("filters").elements;
const catalogue = new Catalogue(content.classes, content.countries);
const store = new EditStore(signs, content, catalogue, handleEdits);
const list = new CardList(getElement("list"), renderCard);
const map = new SignMap(getElement("map"), content.route, signs, {
  onSelect: (sign) => {
    focusList();
    selectSign(sign);
  },
  onMove: ({ lat, lng }) => moveSign(lat, lng),
  onMessage: (textContent) => Object.assign(getElement("map-message"), { textContent, hidden: !textContent }),
});
let selected;
let messageTimer;

const focusList = () => list.element.focus({ preventScroll: true });
const formatNumber = new Intl.NumberFormat("en").format;
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

function showMessage(textContent) {
  Object.assign(getElement("message"), { textContent, hidden: false });
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => (getElement("message").hidden = true), 6000);
}

function renderCard(sign) {
  const { current } = sign;
  const caption = [current.confidence !== null && formatPercent(current.confidence), current.plates.length ? "with plate" : formatMoment(current)];
  const card = createElement(
    "div",
    { className: `card ${sign.review}`, ariaSelected: sign === selected },
    setImage(createElement("img", { alt: "", draggable: false, decoding: "async" }), sign.crop),
    createElement("strong", {}, formatName(current)),
    createElement("small", {}, caption.filter(Boolean).join(" · ")),
  );
  const status = getNotableStatus(current);
  if (status) {
    card.append(createElement("span", { className: "badge" }, formatStatus(status)));
    card.style.setProperty("--status", STATUS_COLORS[status]);
  }
  return card;
}

function renderCounts() {
  const counts = { unchecked: 0, accepted: 0, corrected: 0, rejected: 0 };
  for (const sign of signs) counts[sign.review]++;
  const parts = Object.entries(counts).filter(([, count]) => count).map(([review, count]) => `${formatNumber(count)} ${review}`);
  const prefix = list.items.length < signs.length ? `${formatNumber(list.items.length)} of ` : "";
  getElement("counts").textContent = [prefix + formatCount(signs.length, "sign"), ...parts].join(" · ");
  const unsavedCount = store.unsaved.size;
  getElement("save").textContent = unsavedCount ? `Save edits (${unsavedCount} unsaved)` : "Save edits";
  getElement("save").classList.toggle("unsaved", unsavedCount > 0);
  getElement("undo").disabled = !store.history.length;
}

function renderUnmatched() {
  const lines = store.describeUnmatched();
  const [summary, items] = getElement("unmatched").children;
  getElement("unmatched").hidden = !lines.length;
  summary.textContent = `No sign on this page for ${formatCount(lines.length, "edit")}. Saving keeps them, and tsr survey tries them again.`;
  items.replaceChildren(...lines.map((line) => createElement("li", {}, line)));
}

const FILTER_KEYS = {
  signClass: ["All classes", ({ name }) => [name]],
  status: ["Any status", ({ status, osm_status }) => [formatStatus(status), osm_status && `OSM: ${osm_status}`]],
  date: ["Any date", ({ last_seen }) => [formatDate(last_seen)]],
};

function renderFilter(name) {
  const [select, [title, getKeys]] = [filters[name], FILTER_KEYS[name]];
  const { value } = select;
  const counts = new Map(value ? [[value, 0]] : []);
  for (const sign of signs) for (const key of getKeys(sign.current)) if (key) counts.set(key, (counts.get(key) ?? 0) + 1);
  const keys = [...counts.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
  select.replaceChildren(new Option(title, ""), ...keys.map((key) => new Option(`${key} (${counts.get(key)})`, key)));
  Object.assign(select, { value, hidden: !keys.length });
}

function applyFilters() {
  let items = signs;
  for (const [name, [, getKeys]] of Object.entries(FILTER_KEYS)) {
    const { value } = filters[name];
    if (value) items = items.filter((sign) => getKeys(sign.current).includes(value));
  }
  const review = filters.review.value;
  if (review) items = items.filter((sign) => sign.review === review);
  if (filters.confidence.value) {
    const [min, max] = filters.confidence.value.split(" ").map(Number);
    items = items.filter(({ current: { confidence } }) => confidence !== null && confidence >= min && confidence < max);
  }
  if (filters.order.value) items = items.toSorted((a, b) => (a.current.confidence ?? 2) - (b.current.confidence ?? 2));
  getElement("empty").hidden = items.length > 0;
  list.setItems(items);
  map.setSigns(items);
  selectSign(items[0]);
  renderCounts();
}

function selectSign(sign) {
  selected = sign;
  list.selectItem(sign);
  map.selectSign(sign);
  renderDetail(sign, catalogue);
  const isRejected = store.recordings.get(sign?.recording?.[0])?.rejected;
  getElement("reject-recording").textContent = isRejected ? "Restore recording" : "Reject recording";
  if (sign && getElement("enlarged").open) renderEnlarged();
}

function handleEdits(editedSigns) {
  selectSign(selected); // first, since it reads the layout
  list.refreshItems(editedSigns);
  map.refreshSigns(editedSigns);
  renderCounts();
}

function toggleVerdict(verdict) {
  if (selected.isRecordingRejected) return showMessage("This sign's recording is rejected. Restore the recording first.");
  store.updateSign(selected, { verdict: selected.edit?.verdict === verdict ? undefined : verdict });
}

function toggleRecording() {
  const [recording, name] = selected.recording;
  const rejected = !store.recordings.get(recording)?.rejected;
  store.updateRecording(recording, name, rejected);
  if (rejected) showMessage(`Rejected the signs that only ${name} shows.`);
}

// Stores a class and a value, each only where it differs from the detection.
function correctSign({ identity: { class_id, name, meaning }, value, unit }) {
  const { detected, current } = selected;
  const hasClass = (sign) => sign.meaning === meaning && (meaning !== null || sign.name === name);
  if (hasClass(current) && value === current.value && (value === null || unit === current.unit)) return;
  const isRenamed = !hasClass(detected);
  const hasNewValue = isRenamed ? value !== null : value !== detected.value || (value !== null && unit !== detected.unit);
  store.updateSign(selected, {
    class: isRenamed ? { class_id, name, meaning } : undefined,
    value: hasNewValue ? { value, unit: value === null ? null : unit } : undefined,
  });
  renderFilter("signClass");
  if (current.code && !selected.current.code) showMessage(`"${selected.current.name}" has no code here, so the sign is exported without one.`);
}

function commitValue() {
  const text = getElement("value").value.trim().replace(",", ".");
  if (!/^(\d{1,6}(\.\d{1,3})?)?$/.test(text)) return showMessage(`"${text}" is not a number such as 3.5.`);
  const value = text ? Number(text) : null;
  correctSign({ identity: catalogue.findClassForValue(selected.current, value), value, unit: getElement("unit").value || null });
}

function moveSign(latitude, longitude) {
  store.updateSign(selected, { position: { latitude: Number(latitude.toFixed(7)), longitude: Number(longitude.toFixed(7)) } });
  focusList();
}

function nudgeSign([east, south]) {
  const { latitude, longitude } = selected.current;
  if (latitude === null) return;
  const step = NUDGE_METERS / METERS_PER_DEGREE;
  const { lat, lng } = L.latLng(latitude - south * step, longitude + (east * step) / Math.cos((latitude * Math.PI) / 180)).wrap();
  moveSign(lat, lng);
}

function undoEdit() {
  const sign = store.undo();
  if (list.items.includes(sign)) selectSign(sign);
}

function renderEnlarged({ isZoomed = false } = {}) {
  const svg = getElement("enlarged").firstElementChild;
  renderFrame(svg, selected, { isZoomed });
  svg.onclick = () => renderEnlarged({ isZoomed: !isZoomed });
}

function toggleEnlarged() {
  if (getElement("enlarged").open) return getElement("enlarged").close();
  renderEnlarged();
  getElement("enlarged").showModal();
}

function saveEdits() {
  store.saveFile();
  showMessage("Put the downloaded edits.json in the survey's --save_dir, or pass it as --edits.");
}

async function loadEdits({ target }) {
  const [file] = target.files;
  try {
    showMessage(`Loaded ${formatCount(store.loadFile(await file.text()), "edit")}.`);
    renderUnmatched();
  } catch (error) {
    showMessage(`Cannot load ${file.name}: ${error.message}.`);
  }
  target.value = "";
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SHORTCUTS = {
  a: () => toggleVerdict("accepted"),
  x: () => toggleVerdict("rejected"),
  r: () => getElement("rename").focus(),
  v: () => getElement("value").focus(),
  f: toggleEnlarged,
  m: () => map.toggleZoom(),
  u: undoEdit,
  s: saveEdits,
};

function handleKey(event) {
  const { key, target } = event;
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox]), select")) {
    if (key === "Escape" || (key === "Enter" && target.matches("input"))) focusList();
    return;
  }
  if (!selected) return;
  const jumps = { PageUp: [0, -list.rowsPerPage], PageDown: [0, list.rowsPerPage], Home: [-Infinity, 0], End: [Infinity, 0] };
  const [columns, rows] = ARROWS[key] ?? jumps[key] ?? [];
  if (event.shiftKey && ARROWS[key]) nudgeSign(ARROWS[key]);
  else if (columns !== undefined) {
    const index = list.items.indexOf(selected) + columns + rows * list.columnCount;
    focusList();
    selectSign(list.items[Math.max(0, Math.min(index, list.items.length - 1))]);
  } else if (!SHORTCUTS[key.toLowerCase()]) return;
  else if (!event.repeat) SHORTCUTS[key.toLowerCase()]();
  event.preventDefault();
}

function updateTiles() {
  getElement("tiles").checked = map.setTileUrl(getElement("tiles").checked && getElement("tile-url").value.trim());
}

const getExportedSigns = () => signs.filter((sign) => !sign.isRejected).map((sign) => sign.current);
const CLICK_HANDLERS = {
  accept: SHORTCUTS.a,
  reject: SHORTCUTS.x,
  undo: undoEdit,
  reset: () => selected.edit && store.updateSign(selected, { verdict: undefined, class: undefined, value: undefined, position: undefined }),
  "reject-recording": toggleRecording,
  view: toggleEnlarged,
  save: saveEdits,
  load: () => getElement("edits-file").click(),
  csv: () => downloadFile("signs.csv", "text/csv", formatCsv(getExportedSigns(), content.keys)),
  geojson: () => downloadFile("signs.geojson", "application/geo+json", formatGeoJson(getExportedSigns())),
  menu: ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true"),
  pane: ({ target }) => {
    const { dataset } = document.querySelector("main");
    [dataset.pane, target.textContent] = dataset.pane === "map" ? ["frame", "Map"] : ["map", "Frame"];
  },
};
for (const [id, handler] of Object.entries(CLICK_HANDLERS)) getElement(id).onclick = handler;

// On mousedown, since a field that loses the focus re-renders its card before the click.
list.element.onmousedown = ({ target }) => {
  const card = target.closest(".card");
  focusList();
  if (card) selectSign(list.items[card.ariaPosInSet - 1]);
};
new RenameField(getElement("rename"), getElement("suggestions"), {
  search: (text) => catalogue.search(text, selected.detected),
  onCommit: correctSign,
  onClose: focusList,
});
getElement("value").onfocus = ({ target }) => target.select();
getElement("value").onkeydown = ({ key, target }) => void (key === "Escape" && (target.value = selected.current.value ?? ""));
getElement("value").onchange = getElement("unit").onchange = commitValue;
for (const id of ["rename", "value"]) getElement(id).addEventListener("blur", () => renderDetail(selected, catalogue));
getElement("filters").onchange = applyFilters;
// After a filter is chosen with the pointer, the keys must act on the list and not on the filter.
getElement("filters").addEventListener("pointerdown", () => getElement("filters").addEventListener("change", focusList, { once: true }));
filters.signClass.onfocus = () => renderFilter("signClass");
getElement("edits-file").onchange = loadEdits;
getElement("tiles").onchange = getElement("tile-url").onchange = updateTiles;
getElement("enlarged").onclose = focusList;
addEventListener("keydown", handleKey);
addEventListener("beforeunload", (event) => void (store.unsaved.size && event.preventDefault()));
addEventListener("storage", ({ key }) => {
  store.restoreDrafts([key]);
  store.commit(signs);
});

if (map.isEmpty) {
  for (const id of ["map", "tile-settings", "pane"]) getElement(id).hidden = true;
  getElement("route").append(createElement("p", {}, "No positions, so no map. Use recordings with GPS, or pass --gpx."));
  document.querySelector("main").classList.add("no-map");
}
Object.keys(FILTER_KEYS).forEach(renderFilter);
renderUnmatched();
applyFilters();
focusList();
if (store.unsaved.size) showMessage(`Restored ${formatCount(store.unsaved.size, "unsaved edit")} from this browser.`);
