// The sections that are about one agent, or about all of them together.

const HEAT_ROWS = 15;

function toneOf({ hits, n, doubted }) {
  if (hits < n) return "bad";
  return doubted || !n ? "warn" : "good";
}

function pool(runs) {
  const sum = (name) => runs.reduce((total, run) => total + run[name], 0);
  return { hits: sum("hits"), n: sum("n"), doubted: runs.some((run) => run.doubt) };
}

function severity(runs) {
  const { hits, n, doubted } = pool(runs);
  return (n ? 1 - hits / n : 0) + (doubted ? 1e-9 : 0);
}

function heatMap(runs) {
  const axis = (name) =>
    [...Map.groupBy(runs, (run) => run[name])]
      .map(([label, group]) => ({ name, label, group, severity: severity(group) }))
      .sort((a, b) => b.severity - a.severity || b.group.length - a.group.length);
  // Put the longer axis in the rows.
  const [rows, columns] = [axis("scenario"), axis("fault")].sort((a, b) => b.length - a.length);
  const cell = (group) => {
    if (!group) return h("td");
    const label = `${words(group[0].scenario)} · ${group[0].fault}`;
    const total = pool(group);
    const tone = toneOf(total);
    const counts = total.n > 0 && `${number(total.hits)}/${number(total.n)}`;
    const text = [tone !== "warn" && SIGNS[tone], counts, total.doubted && "?"].filter(Boolean).join(" ");
    const said = `${label}: ${total.hits} of ${total.n} ok${total.doubted ? ", inconclusive" : ""}`;
    const look = `button.${tone}${total.hits < total.n / 2 ? ".worst" : ""}`;
    const onclick = () => showTrialsOf(group, label);
    return h("td", h(look, { type: "button", title: said, "aria-label": said, onclick }, text));
  };
  const draw = (some) => {
    const by = columns[0].name;
    const used = new Set(some.flatMap((row) => row.group.map((run) => run[by])));
    const shown = columns.filter(({ label }) => used.has(label));
    const head = shown.map(({ label }) => h("th", { scope: "col", title: label }, h("span", words(label))));
    const body = some.map((row) => {
      const cells = Map.groupBy(row.group, (run) => run[by]);
      const line = shown.map(({ label }) => cell(cells.get(label)));
      return h("tr", h("th", { scope: "row", title: row.label }, words(row.label)), line);
    });
    return h("div.scroll", h(shown.length > 6 ? "table.heat.dense" : "table.heat", h("thead", h("tr", h("td"), head)), h("tbody", body)));
  };
  const about = "Trials that were ok. ✕ some failed, and solid if most did; ✓ none failed; ? inconclusive; blank, not run. Choose a cell for its trials.";
  return section("map", "Scenario by fault", about, h("div.card", paged(rows, HEAT_ROWS, draw)));
}

function detection({ within, n, never, tolerated }) {
  const left = tolerated ? ` Left out: ${count(tolerated, "trial")} that tolerated the fault unawares.` : "";
  const rates = within.map((rate) => ({ ...rate, name: count(rate.k, "step") }));
  return h(
    "div.card.stack",
    { id: "detection" },
    h("h3", "Detected within k steps"),
    h("p.soft", (n ? `Never detected: ${number(never)} of ${count(n, "trial")}.` : "No trial had a fault to detect.") + left),
    n > 0 && detectionChart(within),
    within.length > 0 && fold("As a table", rateTable("Within", rates)),
  );
}

function cost({ extra, medians, about }) {
  return h(
    "div.card.stack",
    { id: "cost" },
    h("h3", "Cost against the twin"),
    h("p.soft", about),
    extra.length > 0 && [
      costChart(extra),
      table(["Trial less twin", "Median", "95% interval"], medians),
      fold("As a table", table(["Extra steps", "Trials"], extra)),
    ],
  );
}

function rates(view) {
  const about = "The dot is the rate, and the band is its 95% interval. Inconclusive runs, and trials that passed without meeting a fault, are left out.";
  return section(
    "rates",
    "Rates",
    about,
    h("div.card", rateTable("Metric", view.rates)),
    h("div.pair", detection(view.detection), cost(view.cost)),
  );
}

function runList(runs) {
  const row = (run) => [
    h(
      "div.wide",
      h("button.link", { type: "button", onclick: () => showTrialsOf([run], run.name) }, run.name),
      h("div.soft", h("code", run.faults)),
    ),
    ...rateCells(run),
    [run.doubt && [tag("warn", "inconclusive"), " "], h("span.soft", words(run.outcomes), run.gate && `; gate ${run.gate}`)],
  ];
  const sorted = runs.toSorted((a, b) => severity([b]) - severity([a]));
  const draw = (some) => table(["Run", ...RATE_HEADINGS, "Outcomes"], some.map(row));
  return section("runs", "Runs", "The share of each run's trials that were ok.", h("div.card.rates", paged(sorted, 10, draw)));
}

function agentSections() {
  if (!report.runs.length) return null;
  const body = h("div");
  const show = (view) => {
    const runs = report.runs.filter((run) => view.agent === null || run.agent === view.agent);
    replace(body, heatMap(runs), rates(view), runList(runs), trialList(runs));
    if (report.views.length < 2) return;
    for (const heading of body.querySelectorAll("h2")) fill(heading, [" ", h("span.soft", view.name)]);
  };
  const onchange = (event) => show(report.views[event.target.selectedIndex]);
  const choice = h("select", { id: "agent", onchange }, report.views.map((view) => h("option", view.name)));
  show(report.views[0]);
  return [report.views.length > 1 && h("section.row", h("label", { for: "agent" }, h("strong", "Look closer at")), choice), body];
}
