// A failure's pictures: its graph, and where the wrong elements lie.

const BOX = { height: 36, gap: 10, step: 56, letter: 6.6, letters: 48, bow: 90 };
const PICTURE_WIDTH = 440;

/** Boxes in layers. An input or a constant stands just above the first node that reads it. */
function layersOf(boxes) {
  const depths = [];
  for (const box of boxes) depths.push(Math.max(-1, ...box.from.map((source) => depths[source])) + 1);
  const layers = [];
  boxes.forEach((box, index) => {
    const readers = depths.filter((_, reader) => boxes[reader].from.includes(index));
    const depth = !box.from.length && readers.length ? Math.min(...readers) - 1 : depths[index];
    (layers[depth] ??= []).push(box);
  });
  const isConstant = (box) => Number(box.kind === "constant");
  return layers.filter(Boolean).map((layer) => layer.sort((a, b) => isConstant(a) - isConstant(b)));
}

function graphView(graph) {
  const cut = (text) => (text.length > BOX.letters ? `${text.slice(0, BOX.letters - 1)}…` : text);
  const boxes = graph.map((box) => ({
    ...box,
    width: 18 + BOX.letter * Math.max(cut(box.name).length * 1.06, cut(box.detail).length * 0.92),
  }));
  const layers = layersOf(boxes);
  const widthOf = (layer) => layer.reduce((sum, box) => sum + box.width + BOX.gap, 0);
  const width = Math.max(...layers.map(widthOf));
  layers.forEach((layer, depth) => {
    let left = (width - widthOf(layer) + BOX.gap) / 2;
    for (const box of layer) {
      Object.assign(box, { x: left + box.width / 2, y: 1 + depth * BOX.step });
      left += box.width + BOX.gap;
    }
  });
  const reach = [Math.min(0, width / 2 - 100), Math.max(width, width / 2 + 100)]; // a curve stays between its control points
  const edge = (from, to) => {
    const top = from.y + BOX.height;
    // An edge that skips a layer bows out, or it would hide behind the boxes between.
    const bow = to.y - from.y > BOX.step ? (from.x > width / 2 ? BOX.bow : -BOX.bow) : 0;
    reach.push(from.x + bow, to.x + bow);
    const middle = (top + to.y) / 2;
    return svg("path", { d: `M${from.x},${top} C${from.x + bow},${middle} ${to.x + bow},${middle} ${to.x},${to.y}` });
  };
  const drawn = (box) =>
    svg(
      "g",
      { class: box.kind, transform: `translate(${box.x},${box.y})` },
      svg("title", {}, `${box.kind} ${box.name} ${box.detail}`),
      svg("rect", { x: -box.width / 2, width: box.width, height: BOX.height, rx: box.kind === "node" ? 4 : 12 }),
      svg("text", { y: box.detail ? 15 : 22 }, cut(box.name)),
      svg("text", { y: 28 }, cut(box.detail)),
    );
  const edges = boxes.flatMap((box) => box.from.map((source) => edge(boxes[source], box)));
  const left = Math.min(...reach);
  const full = Math.max(...reach) - left;
  const height = (layers.length - 1) * BOX.step + BOX.height + 2;
  return svg(
    "svg",
    {
      viewBox: `${left} 0 ${full} ${height}`,
      width: Math.max(Math.min(full, PICTURE_WIDTH), full * 0.75),
      role: "img",
      "aria-label": "The failing graph",
    },
    edges,
    boxes.map(drawn),
  );
}

function wrongView({ shape, count, pooled, planes, axes }) {
  const [height, width] = [planes[0].length, planes[0][0].length];
  const fitting = Math.sqrt((PICTURE_WIDTH * 130) / (planes.length * height * width));
  const side = Math.max(3, Math.floor(Math.min(16, PICTURE_WIDTH / width, fitting)));
  const squares = (plane, digit) =>
    plane
      .flatMap((line, y) =>
        [...line].map((each, x) =>
          each === digit ? `M${x * side},${y * side}h${side - 1}v${side - 1}h${1 - side}z` : "",
        ),
      )
      .join("");
  const drawn = (plane) =>
    svg(
      "svg",
      { width: width * side, height: height * side },
      svg("path", { class: "right", d: squares(plane, "0") }),
      svg("path", { class: "wrong", d: squares(plane, "1") }),
    );
  const size = shape.reduce((product, each) => product * each, 1);
  const caption = [
    `${number(count)} of ${number(size)}`,
    shape.length ? `, within [${axes.join(", ")}] of shape [${shape.join(", ")}].` : ".",
    planes.length > 1 ? " Each tile is the last two axes." : "",
    pooled ? " A square covers several elements." : "",
  ];
  return [
    html("h3", {}, "Wrong elements"),
    html("div", { class: "planes" }, planes.map(drawn)),
    html("p", { class: "faint" }, caption.join("")),
  ];
}
