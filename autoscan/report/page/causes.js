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

const BASE_TITLES = { undecided: "Undecided, since the base's own results vary", fixed: "Fixed since the base", preexisting: "Preexisting in the base" };

/** What the base build showed that is no failure, by cause. */
function baseSections(size, isShown = (item) => shown.passing.has(item)) {
  const draw = ({ kind, severity, title, checks, items }) => {
    const own = items.filter(isShown);
    const where = `${abridged(distinct(own.map((item) => item.row.name)), 4)} on ${placesText(own)}`;
    return html(
      "button",
      { class: "entry base", click: () => openItem(own[0]) },
      html("span", { class: "title" }, badge(severity), " ", badge(kind), " ", html("b", {}, title)),
      html("div", { class: "where" }, where, own.length === items.length && ` · ${counted(checks, "check")}`),
    );
  };
  const causesOf = (kind) => baseCauses.filter((each) => each.kind === kind && each.items.some(isShown));
  return Object.entries(BASE_TITLES).map(([kind, title]) => section(title, causesOf(kind), draw, size));
}

/** For each backend, how many of the chosen items' programs each pass or rule changed. */
function passesView() {
  const table = ([backend, names, own]) => {
    const among = own.map((at) => items[at]).filter((item) => shown.passing.has(item));
    const counts = new Map(names.map((name) => [name, 0]));
    for (const item of among) for (const [name, count] of item.fired) counts.set(name, counts.get(name) + count);
    const [never, fired] = [false, true].map((has) => [...counts].filter(([, count]) => count > 0 === has));
    const draw = ([name, count]) => html("p", {}, name, " ", count > 0 && html("small", {}, counted(count, "program")));
    return (
      among.length > 0 &&
      html(
        "section",
        { class: "passes" },
        html("h2", {}, backend, " ", html("small", {}, `${fired.length} of ${counts.size} passes and rules fired`)),
        section("Never fired", never, draw, 200),
        section("Fired", fired.sort((a, b) => a[1] - b[1]), draw, 200),
      )
    );
  };
  const drawn = data.passes.map(table).filter(Boolean);
  return drawn.length ? drawn : html("div", { class: "empty" }, "No item matches.");
}

function causesView() {
  const all = causesShown();
  const linked = all.findIndex(({ failure }) => failure.cause === chosen().failure?.cause);
  const sections = [section("Failures by cause", all, causeEntry, Math.max(200, linked + 1)), folderlessSection(), ...baseSections(50)];
  return sections.some(Boolean) ? sections : html("div", { class: "empty" }, "No failure matches.");
}
