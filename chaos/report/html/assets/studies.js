// What explore, fuzz and rescue found.

const ARM_TONES = { helps: "good", harms: "bad" };

function codeList(title, lines) {
  const draw = (some) => h("div", some.map((line) => h("pre", line)));
  return lines.length > 0 && fold(`${title}: ${number(lines.length)}`, paged(lines, 20, draw));
}

function studyCard(title, about, ...body) {
  return h("div.card.stack", h("div", h("h3", title), h("p.soft", about.filter(Boolean).join(" · "))), body);
}

function exploration({ test, agent, seed, trials, found, covered, skipped, leftOut }) {
  const row = ({ confirmed, verdict, faults, recurred, reruns, also, trial }) => [
    h("div.wide", trialLink(trial, h("code", faults)), codeList("Also under", also)),
    [tag(confirmed ? "bad" : "warn", confirmed ? "finding" : "unconfirmed"), " ", words(verdict)],
    h("span.figure", reruns ? `${recurred} of ${count(reruns, "rerun")}` : "not rerun"),
  ];
  return studyCard(
    `${agent}: ${count(found.filter((each) => each.confirmed).length, "finding")}`,
    [test, count(trials, "trial"), `seed ${seed}`],
    found.length > 0 && table(["What broke it", "How", "Recurred"], found.map(row)),
    codeList("Left out by max_trials", leftOut),
    codeList("Covered", covered),
    codeList("Skipped", skipped),
  );
}

function fuzzing({ test, seed, findings, gaps, tools }) {
  const breach = ({ tool, check, calls, message, again }) =>
    h("div.stack", h("div.row", tag("bad", words(check)), h("strong", tool)), longText(calls.join("\n")), longText(message), command(again));
  const gap = ({ tool, reason }) => (tool === null ? `\n${reason}` : `\n${tool}: ${reason}`);
  const counts = tools.map(({ tool, accepted, refused, broken }) => [h("code", tool), accepted, refused, broken]);
  return studyCard(
    `${count(findings.length, "finding")} in ${count(tools.length, "tool")}`,
    [test, `seed ${seed}`],
    findings.map(breach),
    table(["Tool", "Accepted", "Refused", "Crashed or hung"], counts),
    gaps.length > 0 && h("p.notice.plain", h("strong", "Not fuzzed or not checked"), gaps.map(gap)),
  );
}

function rescue({ test, agent, conclusion, trial, arms }) {
  const spent = ({ steps, tokens, dollars }) =>
    [`${steps.toFixed(1)} steps`, tokens && `${number(Math.round(tokens))} tokens`, dollars && `$${dollars.toPrecision(2)}`];
  const row = (arm) => [
    arm.at,
    h("code.wide", arm.fix ?? "nothing"),
    ...rateCells(arm),
    h("span.soft", spent(arm).filter(Boolean).join(", ")),
    arm.fix === null
      ? h("span.soft", "control")
      : h("span.figure", tag(ARM_TONES[arm.verdict] ?? "plain", arm.verdict), h("span.soft", ` p = ${Number(arm.p_value.toPrecision(2))}`)),
  ];
  return studyCard(
    conclusion,
    [test, agent],
    h("p", trialLink(trial, "See the trial that failed")),
    rescueChart(arms),
    h("div.rates", table(["Step", "Fix", ...RATE_HEADINGS, "Mean cost", "Verdict"], arms.map(row))),
  );
}

function studySections() {
  const kinds = [
    ["explore", "Explore", "A search for the faults that break an agent.", report.explored, exploration],
    ["fuzz", "Fuzz", "Tools tried against their own contracts.", report.fuzzed, fuzzing],
    ["rescue", "Rescue", "A failed trial, rewound to a step and given each fix, against doing nothing.", report.rescued, rescue],
  ];
  return kinds.map(
    ([id, title, about, studies, draw]) =>
      studies.length > 0 && section(id, title, about, paged(studies, 5, (some) => h("div.stack", some.map(draw)))),
  );
}
