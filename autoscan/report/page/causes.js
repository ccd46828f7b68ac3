// Failures by cause, the most severe first.

/** The data has each cause's failures together, led by the one that stands for it. */
function causesShown() {
  const hit = failures.filter((failure) => shown.hits.has(failure));
  const rank = ({ failure }) => Object.keys(SEVERITIES).indexOf(failure.severity);
  return [...Map.groupBy(hit, (failure) => failure.cause).values()]
    .map((own) => ({ failure: own[0], own, items: distinct(own.flatMap((each) => shown.hits.get(each))) }))
    .sort((a, b) => rank(a) - rank(b));
}

/** Such as "x86 (4 places), arm-fp16-nchw-t1". */
function placesText(among) {
  const hit = new Set(among.map((item) => item.place));
  return [...Map.groupBy(places.filter((place) => hit.has(place)), (place) => place.target)]
    .map(([target, own]) => (own.length > 1 ? `${target} (${own.length} places)` : own[0].id))
    .join(", ");
}

function causeEntry({ failure, own, items }) {
  const isNew = own.some((each) => shown.hits.get(each).some((item) => isNewIn(item, each)));
  const names = distinct(items.map((item) => item.row.name));
  const needs = [failure.fails && `Fails ${failure.fails}.`, failure.needs.length && `Needs ${failure.needs.join(", ")}.`];
  return html(
    "button",
    { class: "entry cause", value: failure.cause, click: () => openFailure(failure) },
    html("span", { class: "title" }, badge(failure.severity), " ", isNew && [badge("new"), " "], marksOf(failure), html("b", {}, failure.title)),
    html("code", {}, failure.id, own.length > 1 && ` +${own.length - 1}`),
    html("div", { class: "where" }, `${abridged(names, 4)} on ${placesText(items)}`),
    html("div", { class: "needs faint" }, needs.filter(Boolean).join(" ") || failure.message),
  );
}

const marksOf = (failure) => failure.marks.map((mark) => [badge(mark), " "]);

function folderlessSection() {
  const own = shown.items.filter((item) => item.state === "failed" && !item.failures.length);
  const why = (item) => factsOf(item).find(([label]) => label === "reason")?.[1] ?? countsOf(item).join(", ");
  return section("Failed items with no folder", own, (item) => entry(item.row.name, item.place.id, why(item), () => openItem(item)));
}

function causesView() {
  const sections = [section("Failures by cause", causesShown(), causeEntry, 200), folderlessSection()];
  return sections.some(Boolean) ? sections : html("div", { class: "empty" }, "No failure matches.");
}
