// A model's run: what was compared, and how its error grows along the layers.

const PLOT = { height: 150, top: 18 };
const decibels = (snr) => (snr === null ? "not finite" : `${snr.toFixed(1)} dB`);
const layerName = (layer) => `${layer.name} (${layer.op})`;

/** Positions across are percentages, so it fits any width without scaling its text. */
function plotView({ layers, falls, wrong, total }) {
  const levels = layers.map((layer) => layer.snr_db).filter((snr) => snr !== null);
  const [least, most] = [Math.min, Math.max].map((pick) => levels.reduce((a, b) => pick(a, b), levels[0] ?? 0));
  const step = 10 * Math.ceil((most - least + 1) / 50);
  const [low, high] = [step * Math.floor(least / step), step * (Math.floor(most / step) + 1)];
  const bottom = PLOT.top + PLOT.height;
  const x = ({ position }) => `${(100 * (position + 0.5)) / Math.max(total, 1)}%`;
  const y = (snr) => (snr === null ? bottom : PLOT.top + (PLOT.height * (high - snr)) / (high - low));
  const rule = (level) => [
    svg("line", { class: "rule", x2: "100%", y1: y(level), y2: y(level) }),
    svg("text", { x: -6, y: y(level) + 4, "text-anchor": "end" }, `${level} dB`),
  ];
  const joint = (layer, index) => {
    const before = layers[index - 1];
    const ends = before && { x1: x(before), y1: y(before.snr_db), x2: x(layer), y2: y(layer.snr_db) };
    return ends && svg("line", { class: falls.some(([at]) => at === index) ? "fall" : "joint", ...ends });
  };
  const dot = (layer) =>
    svg(
      "circle",
      { class: layer.snr_db === null ? "fall" : "joint", cx: x(layer), cy: y(layer.snr_db), r: layers.length > 100 ? 1.5 : 3 },
      svg("title", {}, `${layerName(layer)}: ${decibels(layer.snr_db)}`),
    );
  const mark = (node) => svg("line", { class: "fall dashed", x1: x(node), x2: x(node), y1: PLOT.top, y2: bottom });
  const label = `The signal-to-noise ratio along the model, from ${decibels(layers[0].snr_db)} to ${decibels(layers.at(-1).snr_db)}`;
  return html(
    "div",
    { class: "plot" },
    svg(
      "svg",
      { width: "100%", height: bottom + 20, role: "img", "aria-label": label },
      Array.from({ length: (high - low) / step + 1 }, (_, index) => rule(low + index * step)),
      svg("text", { y: 10 }, "Signal-to-noise ratio: higher is better"),
      svg("text", { y: bottom + 16 }, "first node"),
      svg("text", { x: "100%", y: bottom + 16, "text-anchor": "end" }, `node ${number(total)}`),
      wrong.map(mark),
      layers.map(joint),
      layers.map(dot),
    ),
  );
}

function modelView(model) {
  const { compared, total, layers, falls, wrong, unchecked, snr } = model;
  const fall = ([index, size]) => {
    const layer = layers[index];
    return layer.snr_db === null ? ["not finite", `from ${layerName(layer)}`] : [`falls by ${Math.round(size)} dB`, `at ${layerName(layer)}`];
  };
  const all = () => paged(layers, (layer) => line(`${decibels(layer.snr_db)}: ${layerName(layer)}`), 100);
  return html(
    "div",
    { class: "model" },
    line(`${number(compared)} of ${counted(total, "node")} compared.${snr === null ? "" : ` The worst output has ${decibels(snr)}.`}`),
    layers.length && plotView(model),
    definitions([
      ...falls.map(fall),
      ["outside its bound", abridged(wrong.map(layerName), 5)],
      ...unchecked.map(([which, why]) => ["not compared", `${which}\n${why}`]),
    ]),
    layers.length && html("details", {}, html("summary", {}, counted(layers.length, "layer")), all()),
  );
}

function modelsView() {
  const draw = (item) =>
    html("article", {}, entry(item.test, `${item.place.id} · ${item.state}`, "", () => openItem(item)), modelView(item.model));
  return section("Runs of models", shown.items.filter((item) => item.model), draw) ?? html("div", { class: "empty" }, "No model matches.");
}
