// Builds the page from the report's data.

const LINKS = {
  problems: "Worst first", baseline: "Baseline", scoreboard: "Scoreboard", map: "Map", rates: "Rates",
  runs: "Runs", trials: "Trials", explore: "Explore", fuzz: "Fuzz", rescue: "Rescue",
};

function setUpThemeToggle() {
  const toggle = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const choose = (dark) => {
    toggle.ariaPressed = dark;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
  };
  choose(system.matches);
  system.addEventListener("change", () => choose(system.matches));
  toggle.addEventListener("click", () => choose(toggle.ariaPressed === "false"));
}

setUpThemeToggle();
replace(document.querySelector("main"), headline(), problemList(), baseline(), scoreboard(), agentSections(), studySections());
replace(
  document.querySelector("nav"),
  Object.entries(LINKS).map(([id, text]) => document.getElementById(id) && h("a", { href: `#${id}` }, text)),
);
addEventListener("hashchange", followHash);
followHash();
