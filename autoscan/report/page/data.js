// The report's data, unpacked. items.py and failures.py pack it.

const data = JSON.parse(byId("data").textContent);
const textAt = (position) => data.texts[position];
const lines = (positions) => positions?.map(textAt).join("\n");
// An address can hold no broken character, so names are looked up without them.
const named = (values, key) => new Map(values.map((value) => [value[key].toWellFormed(), value]));

const places = data.places.map(([id, target, precision, layout, threads]) => ({ id, target, precision, layout, threads }));
const rows = data.rows.map(([name, features]) => ({ name, features, cells: new Map() }));
const failures = data.failures.map((failure) => ({ ...failure, items: [] }));
const [placesById, rowsByName, failuresById] = [named(places, "id"), named(rows, "name"), named(failures, "id")];
const causes = Map.groupBy(failures, (failure) => failure.cause);
const knownTitles = new Map(data.known);

function unpackItem([row, place, test, state, programs, checks, facts, more = {}]) {
  const { known = {}, matched = "0", failed = "0", fired = [], own = [], borrowed = [], was, model } = more;
  return {
    row: rows[row],
    place: places[place],
    test: textAt(test),
    state: textAt(state),
    programs,
    checks,
    facts,
    known,
    matched,
    failed,
    fired,
    failures: [...own, ...borrowed].map((position) => failures[position]),
    ownFailures: own.length,
    was: was && unpackItem(was),
    model,
    changes: [],
  };
}

const items = data.items.map(unpackItem);
for (const item of items) {
  if (!item.row.cells.has(item.place)) item.row.cells.set(item.place, []);
  item.row.cells.get(item.place).push(item);
  for (const failure of item.failures) failure.items.push(item);
}
const changeLists = data.changes.map(([title, word, entries]) => ({
  title,
  word,
  changes: entries.map(([position, what, fresh]) => {
    const change = { item: items[position], word, what: textAt(what), fresh: fresh.map((each) => failures[each]) };
    change.item.changes.push(change);
    return change;
  }),
}));

const baseCauses = data.base.map(([kind, severity, title, checks, own]) => ({ kind, severity, title, checks, items: own.map((at) => items[at]) }));

const isNewIn = (item, failure) => Boolean(failure.base) || item.changes.some((change) => change.fresh.includes(failure));
const stateRank = (item) => data.states.indexOf(item.state);

function factsOf(item) {
  const pairs = [];
  for (let at = 0; at < item.facts.length; at += 2) pairs.push([textAt(item.facts[at]), textAt(item.facts[at + 1])]);
  return pairs;
}

/** All of the row's features, by what these items made of them. One match counts. */
function featuresOf(row, among) {
  const [matched, failed] = ["matched", "failed"].map((key) => {
    const digits = distinct(among.map((item) => item[key])).reduce((bits, hex) => bits | BigInt(`0x${hex}`), 0n).toString(2);
    return (position) => digits[digits.length - 1 - position] === "1";
  });
  const shares = { matched: [], failed: [], untried: [], total: row.features.length };
  row.features.forEach((name, at) => shares[matched(at) ? "matched" : failed(at) ? "failed" : "untried"].push(textAt(name)));
  return shares;
}
