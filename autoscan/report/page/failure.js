// A failure: what it needs, its pictures, and all that it takes to file it.

/** As `shell_word` does it in Python. */
function quoted(word) {
  if (word.startsWith("~/")) return `~/${quoted(word.slice(2))}`;
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  if (!/\p{C}/u.test(word)) return `'${word.replaceAll("'", `'"'"'`)}'`;
  return `$'${[...new TextEncoder().encode(word)].map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("")}'`;
}

const isLocal = location.protocol === "file:" && !location.host;

/** A local page knows where it lies, so the command runs from any folder, even after a move. */
function replayCommand({ id, replay: [before, after] }) {
  const home = isLocal ? decodeURIComponent(location.pathname.replace(/[^/]*$/, "")) : "";
  return [...before, `${home}failures/${id}`, ...after].map(quoted).join(" ");
}

function filesView(failure) {
  const { id, issue, screen, script, model } = failure;
  const link = (name, href) =>
    html("a", { class: "plain", href: href ?? `failures/${id}/${name}`, download: href && name }, name);
  const inline = (positions) => positions && `data:application/octet-stream,${encodeURIComponent(`${lines(positions)}\n`)}`;
  const sources = { "issue.md": inline(issue), "repro.py": inline(script), "model.onnx": model && `data:application/octet-stream;base64,${model}` };
  return html(
    "div",
    { class: "files" },
    (issue ?? screen) && copyButton("Copy report", lines(issue ?? screen)),
    script && copyButton("Copy script", lines(script)),
    failure.files.map((name) => link(name, sources[name])),
    isLocal && html("a", { class: "plain", href: `failures/${id}/` }, "Folder"),
  );
}

function failureView(failure) {
  const folding = (name, positions, isOpen) =>
    positions && html("details", { open: isOpen ? "" : undefined }, html("summary", {}, name), html("pre", {}, lines(positions)));
  const command = replayCommand(failure);
  return html(
    "div",
    { class: "failure" },
    html("div", { class: "message" }, html("b", {}, failure.verdict), " ", failure.message),
    filesView(failure),
    failure.files.includes("folder.zip") && faint("The script needs its folder: folder.zip has all of it."),
    failure.holds && html("p", { class: "private" }, `These files hold ${failure.holds} of the model that was checked.`),
    definitions([
      ["on the base", failure.base],
      ["flaky", failure.marks.includes("flaky") && "It passed when it was run again."],
      ["varies", failure.marks.includes("varies") && "Runs on the same inputs gave different results."],
      ["fails", failure.fails],
      ["needs", failure.needs.join("\n")],
      ["does not need", failure.not_needed.join(", ")],
      ["culprit", failure.culprit],
      ["note", failure.note],
    ]),
    failure.graph && html("div", { class: "graph" }, graphView(failure.graph)),
    failure.wrong && wrongView(failure.wrong),
    html("h3", {}, isLocal ? "Replay" : "Replay, from the report's folder"),
    html("div", { class: "replay" }, html("pre", {}, command), copyButton("Copy", command)),
    folding("issue.md", failure.issue, true),
    folding("report.txt", failure.screen, !failure.issue),
    folding("repro.py", failure.script),
    folding("Traceback", failure.trace),
  );
}

const failureLine = (failure, isNew) => [
  badge(failure.severity),
  " ",
  isNew && [badge("new"), " "],
  marksOf(failure),
  html("code", {}, failure.id),
];

function failurePanel(failure) {
  const kin = causes.get(failure.cause);
  const hit = distinct(kin.flatMap((each) => each.items)).filter((item) => shown.places.includes(item.place));
  const other = (each) => entry(each.title, each.place, each.message, () => openFailure(each));
  return [
    heading(failure.title),
    html("p", {}, failureLine(failure, failure.items.some((item) => isNewIn(item, failure))), ` on ${failure.place}`),
    failureView(failure),
    section("Items with this cause", hit, (item) => entry(item.row.name, item.place.id, "", () => openItem(item))),
    section("Other failures with this cause", kin.filter((each) => each !== failure), other),
  ];
}

/** A campaign files one folder for a cause, in whichever item meets it first. */
function failureInItem(item, failure) {
  const [lead] = causes.get(failure.cause);
  const subject = (each) => abridged(each.ops, 3) || each.title;
  const sameCause = (each, text) => entry(`Same cause as ${subject(each)}`, each.place, text, () => openFailure(each));
  const line = html("p", {}, failureLine(failure, isNewIn(item, failure)));
  if (item.failures.indexOf(failure) >= item.ownFailures) {
    return html(
      "div",
      { class: "filed borrowed" },
      line,
      sameCause(failure, failure.title),
      faint(`${item.row.name} failed in the same way, so it has no folder of its own.`),
    );
  }
  return html(
    "div",
    { class: "filed" },
    line,
    failure.place && failure.place !== item.place.id && faint(`It failed here as on ${failure.place}, where this was filed.`),
    lead !== failure && sameCause(lead, lead.title),
    failureView(failure),
  );
}
