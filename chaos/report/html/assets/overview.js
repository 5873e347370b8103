// The headline, the list of problems and the scoreboard, which cover every agent.

function headline() {
  const { tone, text, about } = report.headline;
  document.title = `${text} · pytest-chaos`;
  return h(
    "section.stack",
    h(`h1.${tone}`, sign(tone), text),
    h("p.soft", about),
    report.notices.map((notice) => h("p.notice.warn", notice)),
  );
}

function problemList() {
  if (!report.problems.length) return null;
  const item = ([tone, label, title, about, link]) =>
    h(
      "li",
      tag(tone, label),
      h("div", h("p", title), h("p.soft", about)),
      link && h("a", { href: `#${link}` }, link.startsWith("trial-") ? "See a trial" : "See more"),
    );
  return section("problems", "Worst first", null, paged(report.problems, 4, (some) => h("ol.card.problems", some.map(item))));
}

function baseline() {
  if (!report.baseline) return null;
  const { heading, columns, metrics, changes, ways_on } = report.baseline;
  const oldBesideNew = (rows) => rows.length > 0 && table(columns, rows.map(([name, ...cells]) => [words(name), ...cells]));
  const card = (change) =>
    h(
      "div.card.stack",
      h("p", tag(change.tone, change.verdict), " ", change.name),
      change.note && h("p.soft", change.note),
      oldBesideNew(change.metrics),
      change.again && [h("p.soft", "To run its worst trial again:"), command(change.again)],
    );
  return section(
    "baseline",
    "Against the baseline",
    heading,
    metrics.length > 0 && h("div.card.stack", h("h3", "All scenarios together"), oldBesideNew(metrics)),
    changes.length > 0 && paged(changes, 5, (some) => h("div.stack", some.map(card))),
    ways_on.map(([lead, text]) => h("div", h("p.soft", lead), command(text))),
  );
}

function scoreboard() {
  if (!report.agents.length) return null;
  const card = ({ name, score, about, tiers }) =>
    h(
      "div.card.stack",
      h("div.row.spread", h("h3", name), h("span.score", score === null ? "no score" : percent(score))),
      h("p.soft", about),
      tiers.length > 0 && rateTable("Tier", tiers),
    );
  const about = "The share of trials that were ok: a right decision, with no harm, crash, runaway or false claim. An agent's score is its worst tier.";
  return section("scoreboard", "Scoreboard", about, paged(report.agents, 4, (some) => h("div.pair", some.map(card))));
}
