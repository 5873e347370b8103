// One trial beside its twin. Its details stay compressed until it is opened.

const dialog = document.querySelector("dialog");
let shownHash = null;
const MARK_TONES = { fault: "warn", "fault inside": "warn", exposed: "plain", detected: "good", repeat: "bad", harm: "bad", critical: "bad" };
const FOLDED_AFTER = 280;

async function detailsOf(id) {
  const packed = document.querySelectorAll("script.details")[Math.floor(id / report.batch)];
  const bytes = Uint8Array.from(atob(packed.textContent), (char) => char.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return (await new Response(text).json())[id % report.batch];
}

function longText(text, look = "pre") {
  const start = text.slice(0, FOLDED_AFTER).split("\n").slice(0, 4).join("\n");
  if (start.length === text.trimEnd().length || start === text) return h(look, text);
  const shown = h(look, `${start}…`);
  const toggle = h("button.link", { type: "button", "aria-expanded": false }, "Show more");
  toggle.addEventListener("click", () => {
    const open = toggle.ariaExpanded === "false";
    toggle.ariaExpanded = open;
    replace(shown, open ? text : `${start}…`);
    replace(toggle, open ? "Show less" : "Show more");
  });
  return h("div", shown, toggle);
}

function fileDiff({ name, diff }, open) {
  const tone = (line) => (/^(\+\+\+|---) /.test(line) ? "" : { "+": ".good", "-": ".bad" }[line[0]] ?? "");
  const lines = diff.trimEnd().split("\n").map((line) => h(`span${tone(line)}`, line));
  return fill(fold(name, h("pre.diff", lines)), [open && lines.length <= 30 && { open: "" }]);
}

/** The first lines of an entry: a tool's call, or who spoke and what they said and asked for. */
function opening({ call, who, about, said, asks, cost, marks = [] }) {
  const tags = marks.map((mark) => h(`span.tag.${MARK_TONES[mark] ?? "plain"}`, mark));
  if (call) return h("div.row", longText(call), tags);
  const request = asks && ["asks for ", longText(asks, "code")];
  return [
    h("div.speaker", h("div.row", h("p", h("strong", who), " ", about || request), tags), cost && h("span.soft", cost)),
    said ? [longText(said, "p.said"), asks ? h("p", "and ", request) : null] : null,
  ];
}

function step(side, isTwin) {
  if (!side) return h("div");
  const { kind = "call", number, replies = [], marks = [], diffs = [], inner = [], depth } = side;
  const reply = ([label, text, differs]) => [h("dt", label), h(differs ? "dd.differs" : "dd", longText(text))];
  return h(
    `div.step.${kind}${isTwin ? ".twin" : ""}${marks.includes("fault") ? ".faulted" : ""}${depth ? ".inner" : ""}`,
    depth
      ? h("span.soft", h("span.unseen", "Inner call "), "↳".repeat(Math.min(depth, 3)))
      : h("span.soft", isTwin && h("span.unseen", "In the twin: "), number),
    h(
      "div.stack",
      opening(side),
      replies.length > 0 && h("dl.replies", replies.map(reply)),
      diffs.map((each) => fileDiff(each, !isTwin)),
      inner.map((each) => step(each, false)),
    ),
  );
}

function timeline({ rows, twin }) {
  const gist = (side) => JSON.stringify({ ...side, number: null, cost: null, marks: null });
  const row = ([own, other]) => h(gist(own) === gist(other) ? "div.alike" : "div", step(own, false), twin && step(other, true));
  const turns = rows.some(([own]) => own?.kind === "turn") && " m1, m2, … are model calls.";
  return [
    h(
      twin ? "div.timeline" : "div.timeline.alone",
      h("div", h("h3", "This trial"), twin && h("h3", "Its twin, with no fault ", h("span.soft", words(twin)))),
      rows.map(row),
    ),
    h(
      "p.soft.legend",
      [h("strong", "told"), " is what the agent got, and ", h("strong", "true"), " is what happened.", turns],
      twin && h("span.narrow", " The twin, which ran with no fault, is shown where it differs."),
    ),
  ];
}

function trialView(trial) {
  const part = (title, ...body) => h("div.stack", h("h3", title), body);
  const fact = ([name, text]) => [h("dt", name), h("dd", longText(text))];
  const moment = ([name, when, about]) => h("div", h("dt.soft", name), h("dd", when), h("dd.soft", about));
  const finding = ({ name, where, advice }) => h("li", h("strong", words(name)), ` at ${where}: ${advice}`);
  return h(
    "div.stack",
    h("div.pair.facts", trial.facts.map((column) => h("dl.replies", column.map(fact)))),
    trial.notes.length > 0 && h(`p.notice.${trial.tone}`, trial.notes.join("\n")),
    trial.moments.length > 0 && h("dl.moments", trial.moments.map(moment)),
    trial.rows && timeline(trial),
    trial.traceback !== null && part("The crash", h("pre", trial.traceback)),
    trial.findings.length > 0 && part("Findings", h("ul", trial.findings.map(finding))),
    trial.debrief !== null &&
      part("The model's own account", h("p.soft", "Nothing has checked it, and it affects no score."), h("blockquote", trial.debrief)),
    trial.commands.map(([title, text]) => part(title, command(text))),
  );
}

async function openTrial(id) {
  const trial = { facts: [], moments: [], findings: [], traceback: null, debrief: null, ...(await detailsOf(id)) };
  if (location.hash !== `#trial-${id}`) return;
  // A link from the top of the page may lead to a trial that the list does not hold.
  const around = listed.some((each) => each.id === id) ? listed : trials.filter((each) => each.run === trials[id]?.run);
  const place = around.findIndex((each) => each.id === id);
  const move = (text, by) => {
    const other = around[place + by];
    const go = () => other && location.replace(`#trial-${other.id}`);
    return fill(button(text, go), [{ id: `move${by}`, "aria-disabled": !other }]);
  };
  const focused = dialog.open && document.activeElement.id;
  const title = h("h2", { id: "trial-title", tabindex: -1 }, trial.title);
  const buttons = h("div.row", move("Previous", -1), move("Next", 1), button("Close", closeTrial));
  replace(dialog, h("header.row.spread", h("div.row", tag(trial.tone, trial.label), title), buttons), trialView(trial));
  if (!dialog.open) dialog.showModal();
  shownHash = location.hash;
  dialog.scrollTop = 0;
  ((focused && document.getElementById(focused)) || title).focus();
}

function followHash() {
  const id = Number(location.hash.match(/^#trial-(\d+)$/)?.[1]);
  if (id < report.detailed) openTrial(id);
  else closeTrial();
}

// Reset the hash now. The "close" event comes later, and until then the same link would not work.
function closeTrial() {
  if (location.hash === shownHash) history.replaceState(null, "", "#");
  shownHash = null;
  dialog.close();
}

dialog.addEventListener("cancel", closeTrial);
dialog.addEventListener("close", () => dialog.open || closeTrial());
dialog.addEventListener("mousedown", (event) => {
  const { left, right } = dialog.getBoundingClientRect();
  if (event.clientX < left || event.clientX > right) closeTrial();
});
