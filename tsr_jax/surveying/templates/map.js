// The Leaflet map. Signs are drawn on canvas tiles, so panning and edits redraw only a few of them.
const STATUS_COLORS = {
  new: "#1c8456", changed: "#b96200", missing: "#cf3b32", not_surveyed: "#6d7886",
  unmapped: "#8250c4", conflict: "#cf3b32", rejected: "#8794a580", default: "#2f7fd1",
};
const OSM_TILE_HOST = /^https?:\/\/(([a-c]|\{s\})\.)?tile\.openstreetmap\.org\//i;
const TILE_SIZE = 256;
const METERS_PER_DEGREE = 111_195;

// The status that a sign is colored by, if it has one that needs attention.
const getNotableStatus = ({ status, osm_status }) => [status, osm_status].find((each) => Object.hasOwn(STATUS_COLORS, each));

function createMarker(className, shape, size, options) {
  const html = `<svg viewBox="-20 -20 40 40">${shape}</svg>`;
  const icon = L.divIcon({ className: `marker ${className}`, html, iconSize: [size, size] });
  return L.marker([0, 0], { icon, keyboard: false, ...options });
}

class SignMap {
  constructor(element, route, signs, { onSelect, onMove, onMessage }) {
    Object.assign(this, { onMessage, points: new Map(), tiles: new Map(), visibleSigns: [] });
    const positions = signs.map((sign) => sign.current).filter((sign) => sign.latitude !== null);
    const vertices = [...route.flat(), ...positions.map((sign) => [sign.latitude, sign.longitude])];
    this.isEmpty = !vertices.length;
    if (this.isEmpty) return;
    this.referenceLongitude = vertices[0][1];
    const map = (this.map = L.map(element, { maxZoom: 22, keyboard: false, fadeAnimation: false }));
    map.attributionControl.setPrefix("Leaflet");
    map.fitBounds(vertices.map((vertex) => this.toLatLng(...vertex)), { padding: [24, 24], maxZoom: 19 });
    L.control.scale({ imperial: false }).addTo(map);
    const lines = route.map((line) => line.map((vertex) => this.toLatLng(...vertex)));
    L.polyline(lines, { color: "#8794a5", weight: 3, interactive: false, renderer: L.canvas() }).addTo(map);

    map.createPane("signs").style.zIndex = 450;
    this.layer = L.gridLayer({ pane: "signs", maxZoom: 22, tileSize: TILE_SIZE });
    this.layer.createTile = (coordinates) => {
      const canvas = document.createElement("canvas");
      canvas.width = canvas.height = TILE_SIZE * devicePixelRatio;
      this.tiles.set(canvas, coordinates);
      this.drawTile(canvas, coordinates);
      return canvas;
    };
    this.layer.on("tileunload", ({ tile }) => this.tiles.delete(tile)).addTo(map);
    signs.forEach((sign) => this.projectSign(sign));

    const style = { color: "#c9a400", weight: 2, interactive: false, renderer: L.svg() };
    this.errorCircle = L.circle([0, 0], { ...style, radius: 1, fillOpacity: 0.12, className: "error-circle" });
    this.sightLine = L.polyline([], { ...style, dashArray: "3 5" });
    this.camera = createMarker("camera", '<path d="M0-15 11 13 0 7-11 13Z"/>', 26, { interactive: false });
    this.marker = createMarker("sign", '<path d="M0-19 7-6H-7Z"/><circle r="8"/>', 40, { draggable: true, zIndexOffset: 1000 });
    this.marker.on("dragend", () => onMove(this.marker.getLatLng().wrap()));
    this.marker.on("click", ({ originalEvent }) => this.selectNearby(map.mouseEventToLatLng(originalEvent), onSelect));
    map.on("click", (event) => this.selectNearby(event.latlng, onSelect));
    new ResizeObserver(() => map.invalidateSize()).observe(element);
  }

  // Unwraps the longitude, since a route may cross the date line.
  toLatLng(latitude, longitude) {
    return L.latLng(latitude, longitude - 360 * Math.round((longitude - this.referenceLongitude) / 360));
  }

  projectSign(sign) {
    const { latitude, longitude } = sign.current;
    if (latitude !== null) this.points.set(sign, this.map.project(this.toLatLng(latitude, longitude), 0));
  }

  // Signs on one pole share a point, so repeated clicks cycle through them.
  selectNearby(latLng, onSelect) {
    const click = this.map.project(latLng, 0);
    const radius = (matchMedia("(pointer: coarse)").matches ? 20 : 10) / 2 ** this.map.getZoom();
    const getDistance = (sign) => this.points.get(sign).distanceTo(click);
    const nearby = this.visibleSigns.filter((sign) => getDistance(sign) < radius);
    if (!nearby.includes(this.selected)) nearby.sort((a, b) => getDistance(a) - getDistance(b));
    if (nearby.length) onSelect(nearby[(nearby.indexOf(this.selected) + 1) % nearby.length]);
  }

  // Redraws `region`, [left, top, right, bottom] in the tile's pixels.
  drawTile(canvas, { x, y, z }, region = [0, 0, TILE_SIZE, TILE_SIZE]) {
    const [left, top, right, bottom] = region;
    const context = canvas.getContext("2d");
    const isDense = z < 15 && this.visibleSigns.length > 300;
    context.save();
    context.scale(canvas.width / TILE_SIZE, canvas.width / TILE_SIZE);
    context.beginPath();
    context.rect(left, top, right - left, bottom - top);
    context.clip();
    context.clearRect(0, 0, TILE_SIZE, TILE_SIZE);
    const scale = 2 ** z;
    for (const sign of this.visibleSigns) {
      const point = this.points.get(sign);
      const centerX = point.x * scale - x * TILE_SIZE;
      const centerY = point.y * scale - y * TILE_SIZE;
      const radius = isDense ? 0 : getErrorRadius(sign.current, z);
      const margin = isDense ? 2 : Math.max(radius + 1, 14);
      if (centerX < left - margin || centerX > right + margin || centerY < top - margin || centerY > bottom + margin) continue;
      context.fillStyle = STATUS_COLORS[sign.isRejected ? "rejected" : (getNotableStatus(sign.current) ?? "default")];
      if (isDense) context.fillRect(centerX - 1.5, centerY - 1.5, 3, 3);
      else drawSign(context, centerX, centerY, radius, sign.current.direction);
    }
    context.restore();
  }

  setSigns(signs) {
    if (this.isEmpty) return;
    this.visibleSigns = signs.filter((sign) => this.points.has(sign));
    for (const [canvas, coordinates] of this.tiles) this.drawTile(canvas, coordinates);
  }

  refreshSigns(signs) {
    if (this.isEmpty) return;
    const oldPoint = this.points.get(signs[0]);
    signs.forEach((sign) => this.projectSign(sign));
    if (signs.length !== 1) return this.setSigns(this.visibleSigns);
    if (!oldPoint) return;
    for (const [canvas, tile] of this.tiles) {
      const margin = Math.max(getErrorRadius(signs[0].detected, tile.z) + 2, 16);
      for (const point of [oldPoint, this.points.get(signs[0])]) {
        const { x, y } = point.multiplyBy(2 ** tile.z).subtract([tile.x * TILE_SIZE, tile.y * TILE_SIZE]);
        const region = [x - margin, y - margin, x + margin, y + margin].map(Math.round);
        if (Math.min(region[2], region[3]) > 0 && Math.max(region[0], region[1]) < TILE_SIZE) this.drawTile(canvas, tile, region);
      }
    }
  }

  selectSign(sign) {
    if (this.isEmpty) return;
    this.selected = sign;
    const { map } = this;
    const current = this.points.has(sign) ? sign.current : {};
    const position = this.points.has(sign) && this.toLatLng(current.latitude, current.longitude);
    const camera = current.camera_latitude != null && this.toLatLng(current.camera_latitude, current.camera_longitude);
    const setVisible = (layer, isVisible) => (isVisible ? layer.addTo(map) : layer.remove());
    if (position) {
      if (!map.getBounds().pad(-0.04).contains(position)) map.panTo(position, { animate: false });
      this.errorCircle.setLatLng(position).setRadius(current.position_error ?? 0);
    }
    if (camera) this.sightLine.setLatLngs([camera, position]);
    setVisible(this.sightLine, camera);
    setVisible(this.errorCircle, current.position_error);
    for (const [marker, latLng, bearing] of [[this.marker, position, current.direction], [this.camera, camera, current.heading]]) {
      setVisible(marker, latLng);
      if (!latLng) continue;
      const svg = marker.setLatLng(latLng).getElement().firstChild;
      svg.style.rotate = `${bearing ?? 0}deg`;
      svg.firstChild.style.opacity = bearing === null ? 0 : 1;
    }
  }

  toggleZoom() {
    if (!this.points.has(this.selected)) return;
    const zoom = this.map.getZoom();
    this.map.setView(this.marker.getLatLng(), zoom < 19 ? 19 : (this.overviewZoom ?? 17), { animate: false });
    if (zoom < 19) this.overviewZoom = zoom;
  }

  // Returns whether tiles are requested. An empty `url` removes them.
  setTileUrl(url) {
    this.baseLayer?.remove();
    this.onMessage("");
    if (!url) return false;
    if (!/^https?:\/\/[^/]+\/.*\{z\}/.test(url) || /\{(?!(-?y|[xzsr])\})/.test(url)) {
      this.onMessage("The tile URL must look like https://HOST/{z}/{x}/{y}.png.");
      return false;
    }
    const isOsm = OSM_TILE_HOST.test(url);
    if (isOsm && !location.protocol.startsWith("http")) {
      const page = location.pathname.split("/").at(-1);
      this.onMessage(
        "OpenStreetMap's tile policy requires a Referer, which a page opened as a file does not send. In this directory, run " +
          `"python -m http.server --bind 127.0.0.1" and open http://127.0.0.1:8000/${page}. Save your edits first, and load them there.`,
      );
      return false;
    }
    const attribution = isOsm ? '&copy; <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors' : "";
    this.baseLayer = L.tileLayer(url, { attribution, maxNativeZoom: 19, maxZoom: 22, referrerPolicy: "strict-origin" });
    this.baseLayer.on("tileload", () => this.baseLayer.hasFailed || this.onMessage(""));
    this.baseLayer.on("loading", () => (this.baseLayer.hasFailed = false));
    this.baseLayer.on("tileerror", () => {
      this.baseLayer.hasFailed = true;
      this.onMessage("Map tiles failed to load: the server refused them or cannot be reached.");
    });
    this.baseLayer.addTo(this.map);
    return true;
  }
}

function getErrorRadius({ position_error, latitude }, zoom) {
  return (position_error * TILE_SIZE * 2 ** zoom) / (360 * METERS_PER_DEGREE * Math.cos((latitude * Math.PI) / 180));
}

// Draws the error circle, an arrowhead where the sign faces, and a dot.
function drawSign(context, x, y, errorRadius, direction) {
  const fillCircle = (radius) => {
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
    context.fill();
  };
  if (errorRadius > 5) {
    context.globalAlpha = 0.12;
    fillCircle(errorRadius);
    context.globalAlpha = 1;
  }
  if (direction !== null) {
    context.beginPath();
    for (const [angle, length] of [[0, 13], [70, 5], [-70, 5]]) {
      const bearing = ((direction + angle) * Math.PI) / 180;
      context.lineTo(x + length * Math.sin(bearing), y - length * Math.cos(bearing));
    }
    context.fill();
  }
  fillCircle(5);
  context.strokeStyle = "#fff";
  context.stroke();
}
