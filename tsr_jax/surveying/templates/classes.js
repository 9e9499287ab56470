// The model's classes: search by name or code, and the names and codes of corrected signs.
const SYNONYMS = [[/\bgive ?way\b/, "yield"], [/\bmax(imum)? ?speed( limit)?\b/, "speed limit"], [/\bdo not enter\b/, "no entry"], [/\broadworks?\b/, "road work"]];
const TRAILING_VALUE = /^(.*?)[\s([]+(\d+(?:[.,]\d+)?)\s*(km\/h|mph|km|mi|m|ft|yd|t|%)?[\s)\]]*$/i;
const MAX_SUGGESTIONS = 30;

const stripValue = (name) => name.replace(/ \(\d[^)]*\)$/, "");

function normalizeName(text) {
  const words = text.toLowerCase().replace(/km\/h|mph\b/, "").replace(/[^\p{L}\p{N}.]+/gu, " ").trim();
  return SYNONYMS.reduce((result, [pattern, replacement]) => result.replace(pattern, replacement), words);
}

class Catalogue {
  // `countries` maps a country to its `speed_unit` and its `codes`; see `_build_code_table`.
  constructor(classes, countries) {
    Object.assign(this, { classes, countries });
    this.classesByMeaning = new Map(classes.filter((entry) => entry.meaning).map((entry) => [entry.meaning, entry]));
  }

  getCountry({ country, code }) {
    return this.countries[country ?? code?.split(":")[0]] ?? { codes: {}, speed_unit: null };
  }

  // The units of a class, the most likely first.
  getUnits({ meaning }, detected) {
    const units = this.classesByMeaning.get(meaning)?.units ?? [];
    const preferred = [detected.unit, this.getCountry(detected).speed_unit].find((unit) => units.includes(unit));
    return [...new Set([preferred ?? [], units].flat())];
  }

  // Each common speed is a class of its own.
  findClassForValue(identity, value) {
    const family = identity.meaning?.replace(/-\d+$/, "");
    return this.classesByMeaning.get(`${family}-${value}`) ?? this.classesByMeaning.get(family) ?? identity;
  }

  formatName({ name, meaning, value, unit }) {
    const entry = this.classesByMeaning.get(meaning);
    if (!entry?.units.length) return name;
    const number = value ?? entry.value;
    return number === null ? stripValue(name) : `${stripValue(name)} (${number}${unit ?? ""})`;
  }

  formatCode({ meaning, value, unit, plates = [] }, detected) {
    const variants = this.getCountry(detected).codes[meaning] ?? {};
    const keys = value === null ? [""] : [`${unit ?? ""} ${value}`, `${unit ?? ""} *`, ""];
    const code = variants[keys.find((key) => key in variants)]?.replace("{value}", value);
    if (!code) return null;
    const prefix = `${code.split(":")[0]}:`;
    return [code, ...plates.filter((plate) => plate.code).map((plate) => plate.code.replace(prefix, ""))].join(",");
  }

  // Returns options of `identity`, `value`, `unit`, `label` and `isExact`, the best first.
  search(text, detected) {
    text = text.trim();
    if (!text) return [];
    const createOption = (entry, value = entry.value, unit = undefined) => {
      const identity = value === null ? entry : this.findClassForValue(entry, value);
      const fields = { ...identity, value, unit: value === null ? null : (unit ?? this.getUnits(identity, detected)[0] ?? null) };
      const code = this.formatCode(fields, detected);
      return { identity, value, unit: fields.unit, code, label: `${this.formatName(fields)} · ${code ?? "no code"}` };
    };
    const options = [];
    const addMatches = (query, getOption, { ignoresValue = false } = {}) => {
      const key = normalizeName(query);
      const codeKey = query.toUpperCase().replace(/\s/g, "");
      for (const entry of this.classes) {
        const variants = Object.values(this.getCountry(detected).codes[entry.meaning] ?? {}).filter(Boolean);
        const codes = variants.flatMap((code) => [code, code.replace(/[-[]\{value\}.*/, "")]).map((code) => code.toUpperCase());
        entry.keys ??= [entry.name, entry.meaning, entry.meaning?.split("--")[1]].filter(Boolean).map(normalizeName);
        const keys = ignoresValue ? entry.keys.map((each) => each.replace(/ \d+$/, "")) : entry.keys;
        const hasCode = codes.some((code) => code === codeKey || code.slice(3) === codeKey) && (ignoresValue || entry.value === null || variants[0].toUpperCase().endsWith(codeKey));
        const exactRank = hasCode ? 0 : keys.indexOf(key);
        const hasWords = key && key.split(" ").every((word) => ` ${keys.join(" ")}`.includes(` ${word}`));
        const option = (exactRank >= 0 || hasWords || (codeKey.includes(":") && codes.some((code) => code.startsWith(codeKey)))) && getOption(entry);
        if (option) options.push({ ...option, isExact: exactRank >= 0, rank: (exactRank >= 0 ? exactRank : 3) + (option.code ? 0 : 0.5) });
      }
    };
    addMatches(text, (entry) => createOption(entry));
    const [, stem, number, unit] = text.match(TRAILING_VALUE) ?? text.match(/^([a-z]{2}:.*)-(\d+)$/i) ?? [];
    if (stem) {
      if (unit) options.length = 0; // or the class of that number would ignore the unit
      const getOption = (entry) => entry.units.length && createOption(entry, Number(number.replace(",", ".")), unit?.toLowerCase());
      addMatches(stem, getOption, { ignoresValue: true });
    }
    options.sort((a, b) => a.rank - b.rank);
    const unique = [...Map.groupBy(options, (option) => option.label).values()].map(([first]) => first).slice(0, MAX_SUGGESTIONS);
    const custom = { identity: { class_id: null, name: text, meaning: null }, value: null, unit: null, label: `Use "${text}" as a name, with no code` };
    return unique[0]?.isExact ? unique : [...unique, custom];
  }
}
