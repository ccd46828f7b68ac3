// The support table of each device, as in support.md.

function supportView() {
  const { columns, legend, tables } = data.support;
  const isNarrowed = part(FILTERS) !== part(["target"]);
  const cell = (text, index) => {
    const attributes = { "data-column": columns[index] };
    if (index === 0) {
      const row = rowsByName.get(text);
      return html("th", { scope: "row" }, row ? entry(text, "", "", () => openRow(row)) : text);
    }
    const titles = [...knownTitles].filter(([id]) => index === columns.length - 1 && ` ${text}`.includes(` ${id} (`));
    return html("td", attributes, index === 1 ? badge(text) : text, titles.map(([, title]) => faint(title)));
  };
  const table = ([device, backend, all]) => {
    const names = new Set(shown.items.filter((item) => item.place.target === device).map((item) => item.row.name));
    const mentions = (row) => shown.words.length && shown.words.every((word) => folded(row).includes(word));
    const own = all.filter((row) => !isNarrowed || names.has(row[0]) || mentions(row));
    if (!own.length || !shown.places.some((place) => place.target === device)) return null;
    const counts = [...Map.groupBy(own, (row) => row[1])].map(([word, each]) => `${word}: ${each.length}`);
    return html(
      "section",
      {},
      html("h2", {}, device, " ", html("small", {}, [backend, ...counts.sort().reverse()].filter(Boolean).join(" · "))),
      html(
        "table",
        {},
        html("thead", {}, html("tr", {}, columns.map((name) => html("th", { scope: "col" }, name)))),
        html("tbody", {}, own.map((row) => html("tr", {}, row.map(cell)))),
      ),
    );
  };
  const drawn = tables.map(table).filter(Boolean);
  const note = faint(legend, " Filters choose the rows, and each row counts all places of its device.");
  return drawn.length ? [note, drawn] : html("div", { class: "empty" }, "No operator matches.");
}
