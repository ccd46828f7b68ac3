// The heat map. Only the rows in view exist as elements.

const ROW_HEIGHT = 20;
const BAND_GAP = 8;
const LETTER_WIDTH = 7;
const [NAME_LETTER_WIDTH, NAME_PADDING] = [8, 20];
const SPARE_ROWS = 8;

const map = byId("map");
const drawnRows = new Map();
let [mapRows, namesWidth] = [[], 0];
const cursor = { row: null, place: undefined }; // with no place, it is on the row's name
const cellId = (row, column) => `cell-${row}-${column + 1}`;

function drawMap() {
  const hit = new Set(shown.items.map((item) => item.row));
  mapRows = rows.filter((row) => hit.has(row));
  const bands = [...Map.groupBy(shown.places, (place) => place.target)];
  const longest = mapRows.reduce((most, row) => Math.max(most, row.name.length), 0);
  const [least, most] = narrow.matches ? [116, 210] : [180, 280]; // a name that needs more takes two lines
  namesWidth = Math.max(least, Math.min(most, NAME_PADDING + NAME_LETTER_WIDTH * longest));
  const fixed = namesWidth + BAND_GAP * (bands.length + 1);
  const fitting = Math.floor((map.clientWidth - fixed) / (shown.places.length || 1));
  const cell = Math.max(narrow.matches ? 22 : 12, Math.min(120, fitting));
  const sizes = { cell, row: ROW_HEIGHT, names: namesWidth, width: fixed + cell * shown.places.length };
  for (const [name, pixels] of Object.entries(sizes)) map.style.setProperty(`--${name}`, `${pixels}px`);
  map.classList.toggle("wide", cell >= 64);
  filled(map, { "aria-rowcount": mapRows.length, "aria-colcount": shown.places.length + 1 }, []);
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
    html("div", { class: "name" }, `${counted(mapRows.length, "operator")}, ${counted(shown.places.length, "place")}`),
    ...bands.map(band),
  );
  byId("rows").style.height = mapRows.length ? `${mapRows.length * ROW_HEIGHT}px` : "";
  drawnRows.clear();
  byId("rows").replaceChildren(mapRows.length ? "" : html("div", { class: "empty" }, "No item matches."));
}

function drawRowsInView() {
  const first = Math.max(0, Math.floor(map.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const end = Math.min(mapRows.length, first + Math.ceil(map.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
  for (const [index, element] of drawnRows) {
    if ((index < first || index >= end) && mapRows[index] !== cursor.row) {
      element.remove();
      drawnRows.delete(index);
    }
  }
  for (let index = first; index < end; index++) drawnRow(index);
}

function drawnRow(index) {
  if (!drawnRows.has(index)) {
    const below = drawnRows.get(Math.min(...[...drawnRows.keys()].filter((each) => each > index)));
    drawnRows.set(index, byId("rows").insertBefore(rowView(mapRows[index], index), below ?? null));
  }
  return drawnRows.get(index);
}

function rowView(row, index) {
  const click = ({ target, currentTarget }) => {
    const column = [...currentTarget.children].indexOf(target);
    if (column >= 0) chooseInMap(row, shown.places[column - 1]);
  };
  return html(
    "div",
    { class: "row", role: "row", "aria-rowindex": index + 1, style: `top: ${index * ROW_HEIGHT}px`, click },
    html("div", { class: NAME_PADDING + NAME_LETTER_WIDTH * row.name.length > namesWidth ? "name long" : "name", role: "rowheader", id: cellId(index, -1), title: row.name }, row.name),
    shown.places.map((place, column) => cellView(row, place, index, column)),
  );
}

function cellView(row, place, index, column) {
  const own = row.cells.get(place) ?? [];
  const state = data.states.find((each) => own.some((item) => item.state === each));
  const change = changeLists.find(({ word }) => own.some((item) => item.changes.some((each) => each.word === word)));
  const isPartly = state === "checked" && own.some((item) => item.checks.known || item.checks.preexisting);
  const words = [state ?? "no item", isPartly && "with old bugs", change?.word].filter(Boolean);
  const title = `${row.name} on ${place.id}: ${words.join(", ")}`;
  const attributes = { role: "gridcell", id: cellId(index, column), title, "aria-label": title };
  const cell = html("div", { class: "cell", "data-state": state, "data-change": change?.word, ...attributes });
  cell.classList.toggle("first", place.target !== shown.places[column - 1]?.target);
  cell.classList.toggle("partly", isPartly);
  cell.classList.toggle("dim", own.length > 0 && !own.some((item) => shown.passing.has(item)));
  return cell;
}

function chooseInMap(row, place, options) {
  go({ ...NO_CHOICE, op: row.name, place: place?.id }, options);
}

function markChoiceInMap() {
  const { failure } = chosen();
  const linked = failure && (shown.hits.get(failure) ?? []);
  const { row, place } = linked?.find((item) => item.place.id === failure.place) ?? linked?.[0] ?? chosen();
  map.querySelector(".chosen")?.classList.remove("chosen");
  if (mapRows.includes(row) && (!place || shown.places.includes(place))) reveal(moveCursor(row, place)).classList.add("chosen");
  else if (!mapRows.includes(cursor.row)) moveCursor(mapRows[0]);
  else moveCursor(cursor.row, shown.places.includes(cursor.place) ? cursor.place : undefined);
  drawRowsInView();
}

function moveCursor(row, place) {
  Object.assign(cursor, { row, place });
  map.querySelector(".cursor")?.classList.remove("cursor");
  const cell = row && drawnRow(mapRows.indexOf(row)).children[shown.places.indexOf(place) + 1];
  cell?.classList.add("cursor");
  map.setAttribute("aria-activedescendant", cell?.id ?? "");
  return cell;
}

/** Scrolls it out from under the headings, which stick to the edges. */
function reveal(cell) {
  const [box, frame] = [cell, map].map((element) => element.getBoundingClientRect());
  const corner = byId("columns").firstChild.getBoundingClientRect();
  const shift = (start, end, least, most) => Math.min(start - least, Math.max(0, end - most));
  const x = cursor.place ? shift(box.left, box.right, corner.right, frame.left + map.clientWidth) : 0;
  map.scrollBy(x, shift(box.top, box.bottom, frame.top + byId("columns").offsetHeight, frame.top + map.clientHeight));
  return cell;
}

function moveByKey(event) {
  if (!cursor.row || event.altKey || event.metaKey) return;
  const page = Math.floor((map.clientHeight - byId("columns").offsetHeight) / ROW_HEIGHT);
  const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  const step = { ...steps, PageUp: [-page, 0], PageDown: [page, 0], Home: [0, -Infinity], End: [0, Infinity] }[event.key];
  if (!step && event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  if (!step) return chooseInMap(cursor.row, cursor.place, { focus: "details" });
  const next = (list, current, by) => list[Math.max(0, Math.min(list.length - 1, list.indexOf(current) + by))];
  const [row, place] = [next(mapRows, cursor.row, step[0]), next([undefined, ...shown.places], cursor.place, step[1])];
  if (narrow.matches) reveal(moveCursor(row, place)); // there the details would cover the map
  else chooseInMap(row, place, { replace: Boolean(chosen().row) });
}
