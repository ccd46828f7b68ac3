"use strict";
// The data, and how elements are made. Users' text only ever becomes text nodes and attributes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

const places = new Map(
  data.places.map(([key, target, precision, layout, threads]) => [
    key,
    { id: data.texts[key], target, precision, layout, threads },
  ]),
);
const rows = new Map(
  data.rows.map(([key, covered, missed]) => [
    key,
    { name: data.texts[key], covered, missed, cells: new Map() },
  ]),
);
const items = data.items.map(([row, place, test, state, programs, checks, known, failures, facts]) => ({
  row: rows.get(row),
  place: places.get(place),
  test: data.texts[test],
  state: data.texts[state],
  programs,
  checks,
  known,
  failures,
  facts,
}));
for (const item of items) {
  if (!item.row.cells.has(item.place)) item.row.cells.set(item.place, []);
  item.row.cells.get(item.place).push(item);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(Boolean));
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const swatch = (state) => html("span", { class: "swatch", "data-state": state });

/** A long list, which grows on request. */
function paged(entries, draw, size = 25) {
  const list = html("div");
  const extend = (start) => {
    const end = start + (start ? 200 : size);
    list.append(...entries.slice(start, end).map(draw));
    if (end >= entries.length) return;
    const click = (event) => {
      event.currentTarget.remove();
      extend(end);
    };
    list.append(html("button", { class: "plain more", click }, `${number(entries.length - end)} more`));
  };
  extend(0);
  return list;
}
