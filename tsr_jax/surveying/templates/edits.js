// The reviewer's edits. The edits file is their record; localStorage only guards against a crash.
const EDITS_FORMAT = { format: "tsr-edits", version: 1 };
const CORRECTION_KEYS = ["class", "value", "position"];

const isNewer = (edit, other) => !other || Date.parse(edit.time) > Date.parse(other.time);

function isValidEdit(edit) {
  const { sign, time, verdict, class: identity, value, position } = edit ?? {};
  return (
    typeof sign?.name === "string" && Date.parse(time) >= 0 && [undefined, null, "accepted", "rejected"].includes(verdict) &&
    (!identity || typeof identity.name === "string") &&
    (!value || value.value === null || Number.isFinite(value.value)) &&
    (!position || [["latitude", 90], ["longitude", 180]].every(([key, limit]) => Number.isFinite(position[key]) && Math.abs(position[key]) <= limit))
  );
}

const isValidRecording = (edit) => typeof edit?.recording === "string" && Date.parse(edit.time) >= 0 && typeof edit.rejected === "boolean";

class EditStore {
  constructor(signs, { unmatched, recordings, anchor_keys }, catalogue, onChange) {
    Object.assign(this, { signs, catalogue, onChange, anchorKeys: anchor_keys, unsaved: new Set(), history: [] });
    this.unmatched = new Map(unmatched.map((edit) => [JSON.stringify(edit), edit]));
    this.recordings = new Map(recordings.map((edit) => [edit.recording, edit]));
    this.signsById = new Map(signs.map((sign) => [sign.detected.id, sign]));
    this.surveyedRecordings = new Set(signs.flatMap((sign) => sign.views.map((view) => view.recording)));
    this.restoreDrafts();
    signs.forEach((sign) => this.resolveSign(sign));
  }

  // Identifies a sign as detected, so that `tsr survey` finds it again in another run.
  createAnchor({ detected, views }) {
    return { ...Object.fromEntries(this.anchorKeys.map((key) => [key, detected[key]])), views };
  }

  // Derives `current`, `isRejected` and `review` from the detection and its edit, as `apply_edit` does.
  resolveSign(sign) {
    const { detected, edit, views } = sign;
    sign.current = detected;
    if (edit) {
      const current = { ...detected };
      if (edit.class || edit.value) {
        const { class_id = null, name, meaning = null } = edit.class ?? {};
        if (edit.class) Object.assign(current, { class_id, name, meaning, confidence: null, value: null, unit: null });
        if (edit.value) Object.assign(current, { value: edit.value.value, unit: edit.value.unit ?? null });
        Object.assign(current, { name: this.catalogue.formatName(current), code: this.catalogue.formatCode(current, detected) });
      }
      if (edit.position) Object.assign(current, { latitude: edit.position.latitude, longitude: edit.position.longitude, position_error: null });
      if (CORRECTION_KEYS.some((key) => edit[key])) current.review = "corrected";
      else if (edit.verdict === "accepted") current.review = "accepted";
      sign.current = current;
    }
    sign.isRecordingRejected = views.length > 0 && views.every((view) => this.recordings.get(view.recording)?.rejected);
    sign.isRejected = sign.isRecordingRejected || edit?.verdict === "rejected";
    sign.review = sign.isRejected ? "rejected" : (sign.current.review ?? "unchecked");
  }

  // An edit that is undone stays as an empty one, so that it overrides an older file's.
  updateSign(sign, changes, { isUndo = false } = {}) {
    const before = Object.fromEntries(["verdict", ...CORRECTION_KEYS].map((key) => [key, sign.edit?.[key]]));
    if (!isUndo) this.history.push(() => this.updateSign(sign, before, { isUndo: true }) ?? sign);
    sign.edit = { sign: this.createAnchor(sign), time: getNextTime(sign.edit), ...before, ...changes };
    this.storeDraft(sign.detected.id, sign.edit);
    this.commit([sign]);
  }

  updateRecording(recording, name, rejected, { isUndo = false } = {}) {
    if (!isUndo) this.history.push(() => this.updateRecording(recording, name, !rejected, { isUndo: true }));
    const edit = { recording, name, rejected, time: getNextTime(this.recordings.get(recording)) };
    this.recordings.set(recording, edit);
    this.storeDraft(recording, edit);
    this.commit(this.signs.filter((sign) => sign.views.some((view) => view.recording === recording)));
  }

  // Returns the sign whose edit was undone, if any.
  undo() {
    return this.history.pop()?.();
  }

  commit(signs) {
    signs.forEach((sign) => this.resolveSign(sign));
    this.onChange(signs);
  }

  // An id outlives a change of the sign, so the class or a view must match as well.
  findSign({ id, name, value, views, status }) {
    const sign = this.signsById.get(id);
    if (!sign || (status === "missing") !== (sign.detected.status === "missing")) return undefined;
    const isSameView = (view) => sign.views.some((other) => other.file === view?.file && other.time === view.time);
    const isSameClass = sign.detected.name === name && sign.detected.value === (value ?? null);
    return isSameClass || (Array.isArray(views) && views.some(isSameView)) ? sign : undefined;
  }

  // Returns the key of the sign or recording if `edit` replaces an older one.
  mergeEdit(edit) {
    if (edit.recording) {
      if (!isNewer(edit, this.recordings.get(edit.recording))) return;
      this.recordings.set(edit.recording, edit);
      return edit.recording;
    }
    const sign = this.findSign(edit.sign);
    if (!sign || !isNewer(edit, sign.edit)) return;
    sign.edit = edit;
    return sign.detected.id;
  }

  // Merges an edits file, or throws and changes nothing. The newer edit of each sign wins.
  loadFile(text) {
    const file = JSON.parse(text);
    const { edits, recordings = [] } = file ?? {};
    if (file?.format !== EDITS_FORMAT.format || file.version !== EDITS_FORMAT.version) throw new Error("it is not an edits file of version 1");
    if (!edits?.every?.(isValidEdit) || !recordings?.every?.(isValidRecording)) throw new Error("it holds a malformed edit");
    const applied = new Set(this.signs.filter((sign) => sign.edit).map(({ edit }) => edit.sign.id + edit.time));
    for (const edit of [...edits, ...recordings]) {
      const key = this.mergeEdit(edit);
      if (key) this.storeDraft(key, edit, { isSaved: true });
      const isUnmatched = !edit.recording && !this.findSign(edit.sign) && !applied.has(edit.sign.id + edit.time);
      if (isUnmatched) this.unmatched.set(JSON.stringify(edit), edit);
    }
    this.commit(this.signs);
    return edits.length + recordings.length;
  }

  saveFile() {
    const edits = [...this.signs.filter((sign) => sign.edit).map((sign) => sign.edit), ...this.unmatched.values()];
    const text = JSON.stringify({ ...EDITS_FORMAT, edits, recordings: [...this.recordings.values()] });
    downloadFile("edits.json", "application/json", text);
    for (const key of this.unsaved) this.storeDraft(key, this.signsById.get(key)?.edit ?? this.recordings.get(key), { isSaved: true });
    this.commit([]);
  }

  storeDraft(key, edit, { isSaved = false } = {}) {
    this.unsaved[isSaved ? "delete" : "add"](key);
    try {
      localStorage.setItem(`tsr-edit:${key}`, JSON.stringify({ edit, isSaved }));
    } catch {
      // Storage is disabled or full. The edit still counts as unsaved, and leaving the page asks first.
    }
  }

  restoreDrafts(storageKeys) {
    try {
      for (const storageKey of storageKeys ?? Object.keys(localStorage)) {
        const key = storageKey.replace("tsr-edit:", "");
        if (key === storageKey || !(this.signsById.has(key) || this.surveyedRecordings.has(key))) continue;
        const { edit, isSaved } = JSON.parse(localStorage.getItem(storageKey));
        if ((isValidEdit(edit) || isValidRecording(edit)) && this.mergeEdit(edit) && !isSaved) this.unsaved.add(key);
      }
    } catch {
      // Storage is disabled.
    }
  }

  describeUnmatched() {
    const edits = [...this.unmatched.values()].filter((edit) => edit.verdict || CORRECTION_KEYS.some((key) => edit[key]));
    const recordings = [...this.recordings.values()].filter((edit) => edit.rejected && !this.surveyedRecordings.has(edit.recording));
    return [
      ...edits.map(({ sign, verdict }) => `${sign.name} (${sign.id}): ${verdict ?? "corrected"}`),
      ...recordings.map((edit) => `Recording ${edit.name}: rejected`),
    ];
  }
}

// Later than the edit that it replaces, even if a colleague's clock runs ahead.
function getNextTime(previousEdit) {
  return new Date(Math.max(Date.now(), previousEdit ? Date.parse(previousEdit.time) + 1 : 0)).toISOString();
}
