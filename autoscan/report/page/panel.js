// The side panel: the overview, or the details of a choice. All of it follows the filters.

function panelView() {
  const { row, place, failure } = chosen();
  const found = { failure, op: row, place };
  const unknown = Object.keys(found).find((key) => address.has(key) && !found[key]);
  if (unknown) return unknownPanel(unknown === "op" ? "operator" : unknown, address.get(unknown));
  if (failure) return failurePanel(failure);
  if (row) return place ? cellPanel(row, place) : rowPanel(row);
  if (place) return [heading(place.id), featuresView("on this place", rows.filter((each) => each.cells.has(place)), [place])];
  return address.has("issue") ? issuePanel(address.get("issue")) : overview();
}

function unknownPanel(noun, name) {
  return [heading("Not in this report"), line(`This report has no ${noun} “${name}”. The link may be from another run.`)];
}

function heading(title, subtitle) {
  return html(
    "div",
    { class: "top" },
    html("h2", { tabindex: -1 }, title, subtitle && [" ", html("small", {}, subtitle)]),
    html("button", { id: "close", class: "plain", title: "Escape", click: closeDetails }, "Close"),
  );
}

const line = (text) => html("p", {}, text);
const itemsOn = (row, among) => among.flatMap((place) => row.cells.get(place) ?? []);
const featureCounts = ({ matched, failed, untried, total }) =>
  `${number(matched.length)} of ${counted(total, "feature")} matched, ${number(failed.length)} failed, ${number(untried.length)} not tried`;

function featureLists(row, among, where) {
  const shares = featuresOf(row, among);
  return (
    shares.total > 0 && [
      html("p", { class: "features" }, `${featureCounts(shares)} ${where}.`),
      section("Features that failed", shares.failed, line, 50),
      section("Features not tried", shares.untried, line, 50),
    ]
  );
}

/** The operators that lack a match of some feature on these places, those that lack most first. */
function featuresView(where, own, among) {
  const lacking = own
    .map((row) => ({ row, ...featuresOf(row, itemsOn(row, among)) }))
    .filter(({ matched, total }) => matched.length < total)
    .sort((a, b) => b.total - b.matched.length - (a.total - a.matched.length));
  return section(`Operators with features that have no match ${where}`, lacking, (each) => entry(each.row.name, featureCounts(each), "", () => openRow(each.row)));
}

function knownIssues(among) {
  const issues = new Map();
  for (const item of among) {
    for (const [id, count] of Object.entries(item.known)) issues.set(id, (issues.get(id) ?? 0) + count);
  }
  const draw = ([id, count]) => {
    const title = knownTitles.get(id);
    return entry(title ?? id, `${title ? `${id} · ` : ""}${counted(count, "check")}`, "", () => openDetails({ issue: id }));
  };
  return section("Known issues met", [...issues].sort((a, b) => b[1] - a[1]), draw);
}

function issuePanel(id) {
  const met = shown.items.filter((item) => Object.hasOwn(item.known, id));
  const draw = (item) => entry(item.row.name, `${item.place.id} · ${counted(item.known[id], "check")}`, "", () => openItem(item));
  return [
    heading(knownTitles.get(id) ?? id, knownTitles.has(id) && id),
    section("Items that met it", met, draw, 25) ?? faint("None of the chosen items met it."),
  ];
}

function targetView([target, own]) {
  const byState = Map.groupBy(own, (item) => item.state);
  const shares = data.states.filter((state) => byState.has(state)).map((state) => [state, byState.get(state).length]);
  const share = ([state, count]) =>
    html("span", { "data-state": state, style: `flex: ${count}`, title: `${number(count)} ${state}` });
  return [
    html("b", {}, target),
    html("div", { class: "bar" }, shares.map(share)),
    html("small", {}, `${number(byState.get("checked")?.length ?? 0)} of ${number(own.length)} checked`),
  ];
}

function overview() {
  const byTarget = new Map(shown.places.map((place) => [place.target, []]));
  for (const item of shown.items) byTarget.get(item.place.target).push(item);
  const changed = ({ item, what }) => entry(item.row.name, item.place.id, what, () => openItem(item));
  return [
    html("h2", {}, "Overview"),
    faint(data.settings),
    viewName() === "map" &&
      faint("An item is one test on one place. A blank cell has none, and an amber corner means that some programs met a known or preexisting bug."),
    html("div", { class: "targets" }, [...byTarget].filter(([, own]) => own.length).map(targetView)),
    changeLists.map(({ title, changes }) => section(title, changes.filter(({ item }) => shown.passing.has(item)), changed)),
    viewName() !== "failures" && [section("Failures by cause", causesShown(), causeEntry), !changeLists.length && folderlessSection(), baseSections(5)],
    knownIssues(shown.items),
    featuresView(`on any ${shown.places.length < places.length ? "chosen " : ""}place`, distinct(shown.items.map((item) => item.row)), shown.places),
    section("Remarks on the whole run", data.remarks, line),
  ];
}

function rowPanel(row) {
  const all = itemsOn(row, shown.places);
  const own = all.filter((item) => shown.passing.has(item));
  const unchecked = own.filter((item) => item.state !== "checked").sort((a, b) => stateRank(a) - stateRank(b));
  const { matched } = featuresOf(row, all);
  const gaps = shown.places
    .filter((place) => row.cells.has(place))
    .map((place) => ({ place, ...featuresOf(row, row.cells.get(place)) }))
    .filter((each) => each.matched.length < matched.length);
  const gap = (each) => entry(each.place.id, featureCounts(each), "", () => openDetails({ op: row.name, place: each.place.id }));
  const isOwn = ({ items }) => items.some((item) => item.row === row);
  return [
    heading(row.name, `${number(own.length - unchecked.length)} of ${counted(own.length, "item")} checked`),
    section("Failures by cause", causesShown().filter(isOwn), causeEntry),
    baseSections(5, (item) => own.includes(item)),
    featureLists(row, all, `on ${placesText(all) || "the chosen places"}`),
    section("Places where fewer features matched", gaps, gap),
    section("Items that were not checked", unchecked, (item) => entry(item.state, item.place.id, "", () => openItem(item))),
    knownIssues(own),
  ];
}

const countsOf = (item) => [
  counted(item.programs, "program"),
  ...Object.entries(item.checks).map(([verdict, count]) => `${number(count)} ${verdict}`),
];

function stateView(item) {
  const counts = item.state === "absent" ? [] : countsOf(item).map((text) => html("span", { class: "count" }, text));
  return html("div", { class: "counts" }, swatch(item.state), html("b", {}, item.state), counts);
}

function itemView(item) {
  const rank = (failure) => Number(!shown.hits.has(failure)) * 2 + Number(!isNewIn(item, failure));
  const sorted = item.failures.toSorted((a, b) => rank(a) - rank(b));
  return html(
    "article",
    {},
    stateView(item),
    faint(item.test),
    item.changes.map(({ word, what }) => html("p", { class: "change" }, badge(word), " ", what)),
    paged(sorted, (failure) => failureInItem(item, failure), 5),
    item.model && modelView(item.model),
    definitions(factsOf(item)),
    knownIssues([item]),
    baseSections(5, (each) => each === item),
    item.fired.length > 0 && definitions([["fired", item.fired.map(([name, count]) => `${name} (${number(count)})`).join(", ")]]),
    item.was &&
      html("section", { class: "was" }, html("h3", {}, "In the baseline"), stateView(item.was), definitions(factsOf(item.was)), knownIssues([item.was])),
  );
}

function cellPanel(row, place) {
  const rank = (item) => (item.test === address.get("test") ? -1 : stateRank(item) + (shown.passing.has(item) ? 0 : data.states.length));
  const own = (row.cells.get(place) ?? []).toSorted((a, b) => rank(a) - rank(b));
  return [
    heading(row.name, place.id),
    own.length ? paged(own, itemView, 10) : faint("No item: no test declares this place, or the profile or the run's options left it out."),
    featureLists(row, own, "here"),
    html("p", {}, html("button", { id: "everywhere", class: "plain", click: () => openDetails({ ...NO_FILTERS, op: row.name }) }, "On all places")),
  ];
}
