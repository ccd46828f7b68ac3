// The address holds the view, the filters and the choice. The page follows it, so Back and links work.

const CHOICE = ["op", "place", "test", "failure", "issue"];
const NO_CHOICE = Object.fromEntries(CHOICE.map((key) => [key, null]));
const narrow = matchMedia("(max-width: 900px)");

let address = new URLSearchParams();
let shown = null; // what passes the filters
const left = new Map(); // how each pane was left, by what it showed
const focusedAt = new Map(); // by address

const part = (keys, of = address) => `${new URLSearchParams([...of].filter(([key]) => keys.includes(key)))}`;
const isFiltered = () => part(FILTERS) !== "";
const hasChoice = () => ["op", "place", "failure", "issue"].some((key) => address.has(key));
const viewName = () => (VIEWS.has(address.get("view")) ? address.get("view") : FIRST_VIEW);
const chosen = () => ({
  row: rowsByName.get(address.get("op")),
  place: placesById.get(address.get("place")),
  failure: failuresById.get(address.get("failure")),
});

const openDetails = (choice) => go({ ...NO_CHOICE, ...choice }, { focus: "details" });
const openRow = (row) => openDetails({ op: row.name });
const openItem = ({ row, place, test }) => openDetails({ op: row.name, place: place.id, test: row.cells.get(place).length > 1 ? test : null });
const openFailure = (failure) => openDetails({ failure: failure.id });
const closeDetails = () => go(NO_CHOICE, { focus: "earlier" });

/** `changes` gives keys of the address a value, a list of them, or null. */
function go(changes, { replace = false, focus } = {}) {
  const next = new URLSearchParams(address);
  for (const [key, values] of Object.entries(changes)) {
    next.delete(key);
    for (const value of [values ?? []].flat()) next.append(key, value);
  }
  next.sort();
  if (`${next}` !== `${address}`) history[replace ? "replaceState" : "pushState"](null, "", `#${next}`);
  follow(next, { replace, focus });
}

function followLocation() {
  const next = new URLSearchParams(location.hash.slice(1));
  next.sort();
  follow(next, { focus: shown ? "earlier" : undefined });
}

/** The parts that scroll, each with a key for what it shows. */
const panes = () => [
  [viewName() === "map" ? map : byId("list"), `view ${viewName()} ${part(FILTERS)}`],
  [byId("panel"), `panel ${address}`],
  [document.scrollingElement, `page ${address}`],
];

function follow(next, { replace, focus }) {
  const before = shown ? panes() : [];
  for (const [pane, key] of before) {
    // What a keystroke replaces cannot be gone back to, so it is not kept.
    if (replace) left.delete(key);
    else left.set(key, { content: pane.firstChild, x: pane.scrollLeft, y: pane.scrollTop });
  }
  if (shown && !replace) focusedAt.set(`${address}`, document.activeElement);
  // Closing the details leads to whatever opened the last of them.
  if (document.activeElement.closest("#map, #list")) focusedAt.set(part(["view", ...FILTERS]), document.activeElement);
  const isRefiltered = !shown || part(FILTERS, next) !== part(FILTERS);
  address = next;
  if (isRefiltered) {
    shown = select(address);
    updateFilters();
  }
  updateLayout();
  const changed = panes().filter(([, key], index) => key !== before[index]?.[1]);
  for (const [pane, key] of changed) {
    const isOpenedAnew = pane.id === "panel" && hasChoice() && focus !== "earlier";
    const earlier = isOpenedAnew ? undefined : left.get(key);
    if (pane === map) drawMap();
    else if (pane.id === "list") pane.replaceChildren(earlier?.content ?? html("div", {}, VIEWS.get(viewName()).draw()));
    else if (pane.id === "panel") pane.replaceChildren(earlier?.content ?? html("div", {}, panelView()));
    if (earlier || pane !== document.scrollingElement) pane.scrollTo(earlier?.x ?? 0, earlier?.y ?? 0);
  }
  if (viewName() === "map") markChoiceInMap();
  else markChoiceInList();
  if (before.length) placeFocus(focus);
}

function updateLayout() {
  for (const tab of byId("views").children) tab.setAttribute("aria-current", tab.value === viewName());
  document.body.dataset.view = viewName();
  map.hidden = viewName() !== "map";
  byId("list").hidden = !map.hidden;
  // On a narrow screen the details cover the page.
  document.body.classList.toggle("choosing", hasChoice());
  for (const each of document.querySelectorAll("body > :not(main), main > :not(#panel)")) each.inert = hasChoice() && narrow.matches;
}

/** It never falls to the body. */
function placeFocus(wish) {
  const usable = (element) => element && element !== document.body && element.checkVisibility() && !element.closest("[inert]");
  const details = hasChoice() && byId("panel").querySelector("h2");
  const wished = { details, earlier: focusedAt.get(`${address}`) }[wish];
  [wished, document.activeElement, details, map, byId("list")].find(usable).focus({ preventScroll: true });
}

function markChoiceInList() {
  const cause = chosen().failure?.cause;
  for (const each of byId("list").querySelectorAll(".cause")) each.setAttribute("aria-current", each.value === `${cause}`);
  byId("list").querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
}
