// The corrected list, in the forms that `tsr survey --format` prints.
function formatCsv(rows, keys) {
  const formatCell = (value) => {
    if (Array.isArray(value)) value = value.length ? JSON.stringify(value) : "";
    if (typeof value !== "string") return value ?? "";
    const text = /^[=+\-@\t\r]/.test(value) ? `'${value}` : value; // or a spreadsheet would evaluate it
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const lines = [
    keys.flatMap((key) => (key === "box" ? ["left", "top", "right", "bottom"] : [key])),
    ...rows.map((row) => keys.flatMap((key) => (key === "box" ? row.box : [row[key]])).map(formatCell)),
  ];
  return lines.map((cells) => `${cells.join(",")}\n`).join("");
}

function formatGeoJson(rows) {
  const features = rows.map((row) => ({
    type: "Feature",
    geometry: row.latitude === null ? null : { type: "Point", coordinates: [row.longitude, row.latitude] },
    properties: row.code ? { ...row, traffic_sign: row.code } : row,
  }));
  return JSON.stringify({ type: "FeatureCollection", features });
}

function downloadFile(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
