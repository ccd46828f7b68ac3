// The side panel: the overview, an operator, or a cell.

function showPanel(...children) {
  byId("panel").replaceChildren(html("div", {}, ...children));
  byId("panel").scrollTop = 0;
}

function heading(title, subtitle) {
  return html(
    "div",
    { class: "top" },
    html("h2", {}, title, " ", html("small", {}, subtitle)),
    html("button", { class: "plain", click: () => choose(null) }, "Overview"),
  );
}

function section(title, entries, draw, size) {
  if (!entries.length) return null;
  return html("section", {}, html("h3", {}, `${title} (${number(entries.length)})`), paged(entries, draw, size));
}

function entry(name, aside, text, click) {
  return html(
    click ? "button" : "div",
    { class: "entry", title: text, ...(click && { click }) },
    html("b", {}, name),
    " ",
    html("small", {}, aside),
    html("div", {}, text),
  );
}

function knownIssues(among) {
  const issues = new Map();
  for (const item of among) {
    for (const [id, count] of Object.entries(item.known)) issues.set(id, (issues.get(id) ?? 0) + count);
  }
  const sorted = [...issues].sort((a, b) => b[1] - a[1]);
  return section("Known issues met", sorted, ([id, count]) => entry(id, counted(count, "check"), "", () => search(id)), 10);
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

function showOverview() {
  const byTarget = new Map([...places.values()].map((place) => [place.target, []]));
  for (const item of items) byTarget.get(item.place.target).push(item);
  const listed = ([name, place, what, index]) =>
    entry(name, place, what, index !== null && (() => reveal(items[index])));
  const lacking = [...rows.values()].filter((row) => row.missed.length).sort((a, b) => b.missed.length - a.missed.length);
  const features = (row) =>
    entry(row.name, `${row.missed.length} of ${row.covered + row.missed.length} features`, "", () => choose({ row }));
  showPanel(
    html("h2", {}, "Overview ", html("small", {}, data.settings)),
    html(
      "p",
      { class: "faint" },
      "An item is one test on one place. A blank cell has none, and an amber corner means that some programs met a known issue. ",
      "Choose a cell or an operator for its details.",
    ),
    html("div", { class: "targets" }, [...byTarget].map(targetView)),
    data.lists.map(([title, entries]) => section(title, entries, listed, 10)),
    section("Remarks", data.remarks, (text) => html("p", {}, text), 10),
    knownIssues(items),
    section("Operators with features that matched nowhere", lacking, features, 10),
  );
}

function showRow(row) {
  const own = [...row.cells.values()].flat();
  const unchecked = own
    .filter((item) => item.state !== "checked")
    .sort((a, b) => data.states.indexOf(a.state) - data.states.indexOf(b.state));
  const total = row.covered + row.missed.length;
  showPanel(
    heading(row.name, `${number(own.length - unchecked.length)} of ${counted(own.length, "item")} checked`),
    total && html("p", {}, `${number(row.covered)} of ${counted(total, "feature")} matched on some place.`),
    section("Other items", unchecked, (item) => entry(item.state, item.place.id, "", () => reveal(item)), 10),
    knownIssues(own),
    section("Features that matched nowhere", row.missed, (text) => html("p", {}, text)),
  );
}

function itemView(item) {
  const facts = Object.entries(item.known).map(([id, count]) => ["known issue", `${id} (${counted(count, "check")})`]);
  for (let at = 0; at < item.facts.length; at += 2) {
    facts.push([data.texts[item.facts[at]], data.texts[item.facts[at + 1]]]);
  }
  const counts = Object.entries(item.checks).map(([verdict, count]) => `${number(count)} ${verdict}`);
  return html(
    "article",
    {},
    html(
      "div",
      { class: "counts" },
      swatch(item.state),
      html("b", {}, item.state),
      [counted(item.programs, "program"), ...counts].map((text) => html("span", { class: "count" }, text)),
    ),
    html("p", { class: "faint" }, item.test),
    paged(item.failures, (path) => failureView(data.failures[path]), 5),
    html("dl", {}, facts.map(([label, text]) => [html("dt", {}, label), html("dd", {}, text)])),
  );
}

function showCell({ row, place, item }) {
  const rank = (each) => (each === item ? -1 : data.states.indexOf(each.state));
  const own = [...(row.cells.get(place) ?? [])].sort((a, b) => rank(a) - rank(b));
  showPanel(
    heading(row.name, place.id),
    own.length
      ? paged(own, itemView, 10)
      : html("p", { class: "faint" }, "No item: no test declares this place, or the run left it out."),
  );
}
