// Puts the page together.

const VIEWS = new Map(
  [
    ["map", "Map", true],
    ["failures", "Failures", baseCauses.length || items.some((item) => item.state === "failed"), causesView],
    ["models", "Models", items.some((item) => item.model), modelsView],
    ["passes", "Passes", data.passes.length, passesView],
    ["support", "Support", data.support.tables.length, supportView],
  ]
    .filter(([, , isThere]) => isThere)
    .map(([name, label, , draw]) => [name, { label, draw }]),
);
const FIRST_VIEW = VIEWS.has("models") && items.every((item) => item.model || item.state !== "checked") ? "models" : "map";

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && hasChoice()) closeDetails();
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    if (narrow.matches) closeDetails();
    byId("search").focus();
    byId("search").select();
  }
}

function onResize() {
  updateLayout();
  if (viewName() !== "map") return;
  drawMap();
  markChoiceInMap();
}

document.title = `autoscan: ${data.headline}`;
byId("headline").textContent = data.headline;
byId("headline").classList.toggle("good", data.status === 0);
byId("baseline").textContent = data.baseline;
if (data.notices.length) byId("notices").append(paged(data.notices, line));
for (const [name, { label }] of VIEWS) {
  byId("views").append(html("button", { value: name, click: () => go({ ...NO_CHOICE, view: name }) }, label));
}
byId("views").hidden = VIEWS.size < 2;
drawFilters();
for (const pane of [byId("list"), byId("panel")]) stepByKeys(pane, ".entry, .more", ["ArrowUp", "ArrowDown"]);
map.addEventListener("scroll", drawRowsInView);
map.addEventListener("keydown", moveByKey);
addEventListener("keydown", onKey);
addEventListener("resize", onResize);
addEventListener("popstate", followLocation);
history.scrollRestoration = "manual";
followLocation();
