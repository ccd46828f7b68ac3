// The filters: what the address selects, and the controls that change it.

const AXES = { target: "All targets", precision: "All precisions", layout: "All layouts", threads: "All threads" };
const SEVERITIES = {
  wrong: "A wrong value, shape or type, on finite and non-empty data",
  crash: "A crash or a hang",
  special: "Wrong only with NaN, infinity, a signed zero or an empty tensor",
  refusal: "An exception, lost coverage, or a pass that did not fire",
};
const FILTERS = ["q", ...Object.keys(AXES), "state", "severity", "change"];
const NO_FILTERS = Object.fromEntries(FILTERS.map((key) => [key, null]));

const folded = (...texts) => texts.flat().join("\n").toLowerCase();

function wordsOfItem(item) {
  const known = Object.keys(item.known).flatMap((id) => [id, knownTitles.get(id)]);
  const reasons = item.state === "failed" ? factsOf(item).filter(([label]) => label === "reason").map(([, why]) => why) : [];
  return (item.words ??= folded(item.row.name, item.test, item.place.id, known, reasons));
}

function wordsOfFailure(failure) {
  const { id, title, severity, verdict, message, ops, culprit, fails, needs, marks } = failure;
  return (failure.words ??= folded(`failures/${id}`, title, severity, verdict, message, ops, culprit, fails, needs, marks));
}

/** The places that a word of the search stands for: all, unless it names some. */
function placesNamedBy(word) {
  const exact = places.filter((place) => Object.keys(AXES).some((axis) => place[axis].toLowerCase() === word));
  if (exact.length) return exact;
  const partly = places.filter((place) => place.id.toLowerCase().includes(word));
  return partly.length && /[-.]/.test(word) ? partly : places;
}

/** What passes the filters in `address`, with the one named `but` left out. */
function select(address, but) {
  const given = (key) => (key === but ? [] : address.getAll(key));
  const [states, severities, changes] = ["state", "severity", "change"].map(given);
  const words = given("q").join(" ").toLowerCase().split(/\s+/).filter(Boolean);
  const allows = (values, value) => !values.length || values.includes(value);
  const columns = new Set(places.filter((place) => Object.keys(AXES).every((axis) => allows(given(axis), place[axis]))));
  for (const named of words.map((word) => new Set(placesNamedBy(word)))) {
    for (const place of columns) if (!named.has(place)) columns.delete(place);
  }
  const fits = (item, failure) =>
    allows(severities, failure?.severity) &&
    words.every((word) => (failure && wordsOfFailure(failure).includes(word)) || wordsOfItem(item).includes(word)) &&
    (!changes.length ||
      item.changes.some(({ word, fresh }) => changes.includes(word) && (word !== "new" || !failure || fresh.includes(failure))));
  const passing = new Set();
  const hits = new Map(); // each failure that passes, with the items in which it does
  for (const item of items) {
    if (!columns.has(item.place) || !allows(states, item.state)) continue;
    if (fits(item)) passing.add(item);
    for (const failure of item.failures.filter((each) => fits(item, each))) {
      passing.add(item);
      if (!hits.has(failure)) hits.set(failure, []);
      hits.get(failure).push(item);
    }
  }
  return { places: [...columns], items: [...passing], passing, hits, words };
}

const CHIPS = {
  severity: {
    values: Object.keys(SEVERITIES),
    count: ({ hits }, value) => distinct([...hits.keys()].filter((each) => each.severity === value).map((each) => each.cause)).length,
    look: (value, count) => [count, badge(value)],
    title: (value) => `Causes of failures. ${SEVERITIES[value]}`,
  },
  change: {
    values: changeLists.map((list) => list.word),
    count: ({ items }, value) => items.filter((item) => item.changes.some((change) => change.word === value)).length,
    look: (value, count) => [html("span", { class: "swatch", "data-change": value, "aria-hidden": true }), count, value],
    title: (value) => `Against the baseline: ${changeLists.find((list) => list.word === value).title}`,
  },
  state: {
    values: data.states,
    count: ({ items }, value) => items.filter((item) => item.state === value).length,
    look: (value, count) => [swatch(value), count, value],
    title: (value) => `Show ${value} items`,
  },
};
const chips = [];

function drawFilters() {
  const everything = select(new URLSearchParams());
  for (const [key, { values, count, look, title }] of Object.entries(CHIPS)) {
    const group = values
      .filter((value) => count(everything, value))
      .map((value) => {
        const click = () => {
          const now = address.getAll(key);
          go({ ...NO_CHOICE, [key]: now.includes(value) ? now.filter((each) => each !== value) : [...now, value] });
        };
        const figure = html("b");
        const attributes = { name: key, value, title: title(value), tabindex: chips.length ? -1 : 0, click };
        const button = html("button", attributes, look(value, figure).map((part) => [part, " "]));
        chips.push({ key, value, button, figure });
        return button;
      });
    if (group.length) byId("chips").append(html("span", { role: "group", "aria-label": key }, group));
  }
  // The chips are one stop of the Tab key.
  stepByKeys(byId("chips"), "button", ["ArrowLeft", "ArrowRight"]);
  byId("chips").addEventListener("focusin", ({ target }) => chips.forEach(({ button }) => (button.tabIndex = button === target ? 0 : -1)));

  byId("axes").append(...Object.entries(AXES).map(axisFilter));
  byId("clear").addEventListener("click", () => (byId("search").focus(), go(NO_FILTERS)));
  byId("search").addEventListener("input", ({ target }) =>
    go({ ...NO_CHOICE, q: target.value || null }, { replace: address.has("q") && !hasChoice() }),
  );
  byId("search").addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), openFirstFound()));
}

function axisFilter([axis, all]) {
  const values = distinct(places.map((place) => place[axis]));
  const change = ({ target }) => {
    const value = target.selectedIndex ? target.value : null;
    const isHidden = value !== null && chosen().place?.[axis] !== value;
    go({ [axis]: value, ...(isHidden && { place: null, test: null, failure: null }) });
  };
  const options = [html("option", { value: "" }, all), values.map((value) => html("option", { value }, value))];
  return values.length > 1 ? html("select", { id: axis, "aria-label": axis, change }, options) : "";
}

/** Each chip counts what the other filters leave. */
function updateFilters() {
  for (const [key, own] of Map.groupBy(chips, (chip) => chip.key)) {
    const others = address.has(key) ? select(address, key) : shown;
    for (const { value, button, figure } of own) {
      figure.textContent = number(CHIPS[key].count(others, value));
      button.setAttribute("aria-pressed", address.has(key, value));
    }
  }
  for (const menu of byId("axes").children) menu.value = address.get(menu.id) ?? "";
  const words = address.get("q") ?? "";
  if (byId("search").value !== words) byId("search").value = words;
  byId("clear").hidden = !isFiltered();

  const checks = new Map();
  for (const item of shown.items) {
    for (const verdict in item.checks) checks.set(verdict, (checks.get(verdict) ?? 0) + item.checks[verdict]);
  }
  const counts = [...checks].sort((a, b) => b[1] - a[1]).map(([verdict, count]) => `${number(count)} ${verdict}`);
  const programs = counted(shown.items.reduce((sum, item) => sum + item.programs, 0), "program");
  const share = isFiltered() ? `${number(shown.items.length)} of ${counted(items.length, "item")}: ` : "";
  byId("totals").textContent = `${share}${programs}; checks: ${counts.join(", ") || "none"}`;
}

function openFirstFound() {
  const found = distinct(shown.items.map((item) => item.row));
  const row = found.find((each) => shown.words.includes(each.name.toLowerCase()));
  const [cause] = causesShown();
  if (cause && (!row || viewName() === "failures")) openFailure(cause.failure);
  else if (found.length) openRow(row ?? found[0]);
}
