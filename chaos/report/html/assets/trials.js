// The list of trials, which is searched whole and drawn a page at a time.

const trials = report.trials.map(([run, index, kind, steps, latency], id) => ({
  id, run: report.runs[run], index, steps, latency, ...report.kinds[kind],
}));
/** The trials that the list now holds, in order, for "previous" and "next" in a trial's view. */
let listed = [];
let showTrialsOf;

function trialList(runs) {
  const ofRuns = (some) => {
    const wanted = new Set(some);
    return trials.filter((trial) => wanted.has(trial.run)).sort((a, b) => a.rank - b.rank);
  };
  const all = ofRuns(runs);
  let scope = all;
  const row = (trial) => [
    tag(trial.tone, trial.label),
    h("div.wide", trialLink(trial.id, `${trial.run.name}, trial ${trial.index}`), h("div.soft", h("code", trial.run.faults))),
    h("span.figure", words(trial.escalation)),
    h("span.figure", trial.latency),
    trial.steps,
    h("span.soft", words(trial.findings.join(", "))),
  ];
  const headings = ["Outcome", "Trial", "Escalation", "Detected", "Steps", "Findings"];
  const update = () => {
    const searchTerms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = ({ run, label, escalation, findings }) => {
      const text = `${run.test} ${run.faults} ${run.scenario} ${label} ${escalation} ${findings}`;
      return searchTerms.every((word) => words(text.toLowerCase()).includes(words(word)));
    };
    listed = scope.filter((trial) => (!verdict.value || trial.tone === verdict.value) && (!searchTerms.length || matches(trial)));
    replace(total, count(listed.length, "trial"));
    replace(body, listed.length ? paged(listed, 12, (some) => table(headings, some.map(row))) : h("p.soft", "No trial matches."));
  };
  const option = (value, text) => h("option", { value }, text);
  const verdict = h(
    "select",
    { "aria-label": "Verdict", onchange: update },
    [option("", "Any verdict"), option("bad", "Not ok"), option("good", "Ok"), option("plain", "Not counted")],
  );
  const search = h("input", { type: "search", placeholder: "Test, fault or finding", "aria-label": "Search the trials", oninput: update });
  const [body, total, only] = [h("div"), h("span.soft", { role: "status" }), h("span")];
  const whole = section("trials", "Trials", null, h("div.row", search, verdict, only, total), h("div.card", body));
  const narrow = (some, ...chip) => {
    [scope, search.value, verdict.value] = [some, "", ""];
    replace(only, chip);
    update();
    whole.focus({ preventScroll: true });
    whole.scrollIntoView();
  };
  showTrialsOf = (some, label) => narrow(ofRuns(some), button(`Clear: ${label}`, () => narrow(all)));
  update();
  return whole;
}
