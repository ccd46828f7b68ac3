"use strict";
// How elements are made. Users' text only ever becomes text nodes and attributes.

const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const distinct = (values) => [...new Set(values)];
const abridged = (names, most) =>
  names.length > most + 1 ? `${names.slice(0, most).join(", ")} and ${names.length - most} more` : names.join(", ");

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter(Boolean));
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const swatch = (state) => html("span", { class: "swatch", "data-state": state, "aria-hidden": true });
const badge = (word) => html("span", { class: "badge", "data-word": word }, word);
const faint = (...children) => html("p", { class: "faint" }, ...children);
const definitions = (pairs) =>
  html("dl", {}, pairs.filter(([, text]) => text).map(([label, text]) => [html("dt", {}, label), html("dd", {}, text)]));

/** A long list, which grows on request. */
function paged(entries, draw, size = 25) {
  const list = html("div");
  const extend = (start) => {
    const end = start + (start ? 200 : size);
    const added = entries.slice(start, end).map((each) => draw(each));
    list.append(...added);
    const click = (event) => {
      const [first] = extend(end);
      if (first.tabIndex < 0) first.tabIndex = -1;
      first.focus({ preventScroll: true });
      event.currentTarget.remove();
    };
    if (end < entries.length) list.append(html("button", { class: "plain more", click }, `${number(entries.length - end)} more`));
    return added;
  };
  extend(0);
  return list;
}

function section(title, entries, draw, size = 10) {
  if (!entries.length) return null;
  return html("section", {}, html("h3", {}, `${title} (${number(entries.length)})`), paged(entries, draw, size));
}

function entry(name, aside, text, click) {
  return html(
    "button",
    { class: "entry", title: text || undefined, click },
    html("b", {}, name),
    " ",
    html("small", {}, aside),
    html("div", {}, text),
  );
}

function copyButton(label, text) {
  const click = async ({ currentTarget: button }) => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // Pages served over plain HTTP have no clipboard object.
      const fill = (event) => (event.clipboardData.setData("text/plain", text), event.preventDefault());
      document.addEventListener("copy", fill, { once: true });
      if (!document.execCommand("copy")) return void (button.textContent = "The browser refused to copy");
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  };
  return html("button", { class: "plain copy", "aria-live": "polite", click }, label);
}

/** Lets two keys move the focus among the elements that `selector` finds. */
function stepByKeys(container, selector, [back, forth]) {
  container.addEventListener("keydown", (event) => {
    const all = [...container.querySelectorAll(selector)];
    const [at, step] = [all.indexOf(event.target), { [back]: -1, [forth]: 1 }[event.key]];
    if (at < 0 || !step || event.altKey || event.metaKey || !all[at + step]) return;
    event.preventDefault();
    all[at + step].focus();
  });
}
