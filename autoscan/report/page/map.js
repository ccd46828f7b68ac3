// The heat map and its filters. Only the rows in view exist as elements.

const ROW_HEIGHT = 20;
const NAMES_WIDTH = 180;
const BAND_GAP = 8;
const LETTER_WIDTH = 7;
const SPARE_ROWS = 8;
const AXES = { target: "All targets", precision: "All precisions", layout: "All layouts", threads: "All threads" };

const map = byId("map");
const filter = { states: new Set(), axes: new Map() };
let shown = { rows: [], places: [], passes: () => true };
let chosen = null;
const drawnRows = new Map();

function applyFilters() {
  const words = byId("search").value.trim().toLowerCase();
  const mentions = (item) =>
    [item.row.name, item.test, ...Object.keys(item.known)].some((text) => text.toLowerCase().includes(words));
  const passes = (item) => (!filter.states.size || filter.states.has(item.state)) && (!words || mentions(item));
  const wanted = [...filter.axes];
  const columns = [...places.values()].filter((place) => wanted.every(([axis, value]) => place[axis] === value));
  const hasAny = (row) => columns.some((place) => row.cells.get(place)?.some(passes));
  shown = { rows: [...rows.values()].filter(hasAny), places: columns, passes };
  map.scrollTop = 0;
  drawMap();
}

function search(words) {
  byId("search").value = words;
  applyFilters();
}

function drawMap() {
  const bands = [...Map.groupBy(shown.places, (place) => place.target)];
  const fixed = NAMES_WIDTH + BAND_GAP * (bands.length + 1);
  const cell = Math.max(12, Math.min(120, Math.floor((map.clientWidth - fixed) / (shown.places.length || 1))));
  const sizes = { cell, row: ROW_HEIGHT, names: NAMES_WIDTH, width: fixed + cell * shown.places.length };
  for (const [name, pixels] of Object.entries(sizes)) map.style.setProperty(`--${name}`, `${pixels}px`);
  map.classList.toggle("wide", cell >= 64);
  const band = ([target, own]) => {
    const hasRoom = cell * own.length >= LETTER_WIDTH * target.length;
    const label = ({ id, precision, layout, threads }) =>
      html("span", { title: id }, hasRoom ? `${precision} ${layout} ${threads}` : id);
    return html(
      "div",
      { class: "band", style: `width: ${cell * own.length}px` },
      html("b", { title: target }, hasRoom ? target : "…"),
      html("div", {}, own.map(label)),
    );
  };
  byId("columns").replaceChildren(
    html("div", { class: "name" }, `${counted(shown.rows.length, "operator")}, ${counted(shown.places.length, "place")}`),
    ...bands.map(band),
  );
  byId("rows").style.height = `${shown.rows.length * ROW_HEIGHT}px`;
  redrawRows();
}

function redrawRows() {
  drawnRows.clear();
  byId("rows").replaceChildren(shown.rows.length ? "" : html("div", { class: "empty" }, "No item matches."));
  drawRowsInView();
}

function drawRowsInView() {
  const first = Math.max(0, Math.floor(map.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const end = Math.min(shown.rows.length, first + Math.ceil(map.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
  for (const [index, element] of drawnRows) {
    if (index < first || index >= end) {
      element.remove();
      drawnRows.delete(index);
    }
  }
  for (let index = first; index < end; index++) {
    if (!drawnRows.has(index)) drawnRows.set(index, byId("rows").appendChild(rowView(shown.rows[index], index)));
  }
}

function rowView(row, index) {
  return html(
    "div",
    { class: "row", style: `top: ${index * ROW_HEIGHT}px` },
    html("button", { class: "name", title: row.name, tabindex: -1, click: () => choose({ row }) }, row.name),
    shown.places.map((place, column) => cellView(row, place, place.target !== shown.places[column - 1]?.target)),
  );
}

function cellView(row, place, startsBand) {
  const own = row.cells.get(place) ?? [];
  const state = data.states.find((each) => own.some((item) => item.state === each));
  const isPartly = state === "checked" && own.some((item) => item.checks.known);
  const title = `${row.name} on ${place.id}: ${state}${isPartly ? ", with known issues" : ""}`;
  const cell = html("div", state ? { "data-state": state, title, click: () => choose({ row, place }) } : {});
  cell.className = "cell";
  cell.classList.toggle("first", startsBand);
  cell.classList.toggle("partly", isPartly);
  cell.classList.toggle("dim", own.length > 0 && !own.some(shown.passes));
  cell.classList.toggle("chosen", chosen?.row === row && chosen.place === place);
  return cell;
}

/** A cell, a row, or null for the overview. The address keeps it, so that it can be linked to. */
function choose(choice) {
  chosen = choice;
  if (!choice) showOverview();
  else if (choice.place) showCell(choice);
  else showRow(choice.row);
  const link = choice && new URLSearchParams({ op: choice.row.name, place: choice.place?.id ?? "" });
  history.replaceState(null, "", `#${link ?? ""}`);
  drawRowsInView();
  map.querySelector(".chosen")?.classList.remove("chosen");
  const cells = drawnRows.get(shown.rows.indexOf(choice?.row))?.querySelectorAll(".cell");
  cells?.[shown.places.indexOf(choice.place)]?.classList.add("chosen");
}

function reveal(item) {
  const { row, place } = item;
  const top = shown.rows.indexOf(row) * ROW_HEIGHT;
  const room = map.clientHeight - byId("columns").offsetHeight - 2 * ROW_HEIGHT;
  if (top >= 0) map.scrollTop = Math.min(top, Math.max(map.scrollTop, top - room));
  choose({ row, place, item });
  map.querySelector(".chosen")?.scrollIntoView({ block: "nearest", inline: "center" });
}

function moveByKey(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (event.key === "Escape") choose(null);
  if (!step) return;
  event.preventDefault();
  const next = (list, current, by) => (list.includes(current) ? list[list.indexOf(current) + by] : list[0]);
  const row = next(shown.rows, chosen?.row, step[0]);
  const place = next(shown.places, chosen?.place, step[1]);
  if (row && place) reveal({ row, place });
}

function axisFilter([axis, all]) {
  const values = [...new Set([...places.values()].map((place) => place[axis]))];
  const change = ({ target }) => {
    if (target.selectedIndex) filter.axes.set(axis, values[target.selectedIndex - 1]);
    else filter.axes.delete(axis);
    applyFilters();
  };
  const options = [all, ...values].map((value) => html("option", {}, value));
  return values.length > 1 ? html("select", { id: axis, "aria-label": axis, change }, options) : "";
}

function stateFilter(state) {
  const count = items.filter((item) => item.state === state).length;
  const click = ({ currentTarget }) => {
    if (!filter.states.delete(state)) filter.states.add(state);
    currentTarget.setAttribute("aria-pressed", filter.states.has(state));
    applyFilters();
  };
  const attributes = { "aria-pressed": false, title: `Show ${state} items`, click };
  return count ? html("button", attributes, swatch(state), html("b", {}, number(count)), state) : "";
}

function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  const row = [...rows.values()].find((each) => each.name === link.get("op"));
  const place = [...places.values()].find((each) => each.id === link.get("place"));
  if (row) reveal({ row, place });
  else choose(null);
}

document.title = `autoscan: ${data.headline}`;
byId("headline").textContent = data.headline;
byId("headline").classList.toggle("good", data.status === 0);
byId("totals").textContent = data.totals;
if (data.notices.length) byId("notices").append(paged(data.notices, (text) => html("p", {}, text)));
byId("axes").append(...Object.entries(AXES).map(axisFilter));
byId("states").append(...data.states.map(stateFilter));
byId("search").addEventListener("input", applyFilters);
map.addEventListener("scroll", drawRowsInView);
map.addEventListener("keydown", moveByKey);
addEventListener("resize", drawMap);
addEventListener("hashchange", followLink);
applyFilters();
followLink();
