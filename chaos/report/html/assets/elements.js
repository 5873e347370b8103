// DOM helpers. Every string reaches the page as a text node, so an agent's text cannot become markup.

const report = JSON.parse(document.getElementById("overview").textContent);
const SCALE = "0 to 100%";
const SIGNS = { bad: "✕", warn: "!", good: "✓", plain: "–" };

function fill(node, children) {
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false) continue;
    if (child instanceof Node || typeof child !== "object") node.append(child);
    else {
      for (const [name, value] of Object.entries(child)) {
        if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
        else if (name.startsWith("--")) node.style.setProperty(name, value);
        else node.setAttribute(name, value);
      }
    }
  }
  return node;
}

/** h("p.soft", {id: "x"}, "text"): an object among the children gives attributes and handlers. */
function h(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  return fill(node, children);
}

function replace(node, ...children) {
  node.replaceChildren();
  return fill(node, children);
}

const number = (n) => n.toLocaleString("en");
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ");
const sign = (tone) => h("span.sign", { "aria-hidden": true }, SIGNS[tone]);
const tag = (tone, text) => h(`span.tag.${tone}`, sign(tone), " ", text);
const button = (text, onclick) => h("button", { type: "button", onclick }, text);
const trialLink = (id, text) => h("a", { href: `#trial-${id}` }, text);
const fold = (title, ...children) => h("details", h("summary", title), children);

/** Formats a share as a percentage, never rounded to a 0% or a 100% that it is not. */
function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  return share < 1 && share >= 0.995 ? ">99%" : `${Math.round(share * 100)}%`;
}

function section(id, title, about, ...children) {
  const heading = h("div", h("h2", title), about && h("p.soft", about));
  return h("section.stack", { id, tabindex: -1, "aria-label": title }, heading, children);
}

function table(headings, rows) {
  const head = h("tr", headings.map((text) => h(text === SCALE ? "th.scale" : "th", { scope: "col" }, text)));
  const body = rows.map((cells) => h("tr", cells.map((cell) => h("td", cell))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

/** Draws one page of the items at a time. The buttons stay, so that focus does too. */
function paged(items, size, draw) {
  const [body, place] = [h("div"), h("span.soft", { role: "status" })];
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  let page = 0;
  const turn = (by) => {
    page = Math.min(last, Math.max(0, page + by));
    const shown = items.slice(page * size, (page + 1) * size);
    const range = `${number(page * size + 1)} to ${number(page * size + shown.length)}`;
    replace(body, draw(shown));
    replace(place, `${range} of ${number(items.length)}`);
    back.setAttribute("aria-disabled", page === 0);
    on.setAttribute("aria-disabled", page === last);
  };
  const [back, on] = [button("Previous", () => turn(-1)), button("Next", () => turn(1))];
  turn(0);
  return h("div.stack", body, last > 0 && h("div.row", back, on, place));
}

function command(text) {
  const code = h("pre", text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      replace(copy, "Copied");
    } catch {
      replace(copy, "Selected");
    }
  });
  return h("div.command", code, copy);
}
