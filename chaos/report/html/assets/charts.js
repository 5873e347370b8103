// Draws the SVG charts. Each has its figures beside it as text.

const PLOT = { width: 500, height: 220, left: 52, right: 484, top: 14, bottom: 176 };
const SHAPES = ["●", "■", "▲", "◆", "▼", "★", "✚"];
const RATE_HEADINGS = [SCALE, "Rate", "95% interval"];

function svg(name, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", name), children);
}

/** The cells under RATE_HEADINGS. */
function rateCells({ hits, n, low, high }) {
  if (!n) return [h("span.interval.empty"), h("span.soft", "no data"), ""];
  const place = { "--value": `${(100 * hits) / n}%`, "--low": `${100 * low}%`, "--high": `${100 * high}%` };
  return [
    h("span.interval", place, { "aria-hidden": true }),
    h("span.figure", h("strong", percent(hits / n)), " ", h("span.soft", `${number(hits)}/${number(n)}`)),
    h("span.figure.soft", `${percent(low)} to ${percent(high)}`),
  ];
}

function rateTable(heading, rates) {
  const name = (rate) => [words(rate.name), rate.about && h("div.soft", rate.about)];
  return h("div.rates", table([heading, ...RATE_HEADINGS], rates.map((r) => [name(r), ...rateCells(r)])));
}

/** Axes for whole numbers from `least` to `most` across, and from 0 to `top` up. */
function chart({ title, across, least, most, top, label }, draw) {
  const unit = (PLOT.right - PLOT.left) / (most - least + 1);
  const x = (value) => PLOT.left + (value - least + 0.5) * unit;
  const y = (value) => PLOT.bottom - (value / top) * (PLOT.bottom - PLOT.top);
  const text = (x, y, anchor, said) => svg("text", { x, y, "text-anchor": anchor }, said);
  const stride = Math.ceil((most - least + 1) / 12);
  const ticks = [];
  for (let at = Math.ceil(least / stride) * stride; at <= most; at += stride) {
    ticks.push(text(x(at), PLOT.bottom + 17, "middle", at + 0));
  }
  return svg(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title },
    [0, top / 2, top].map((value) => [
      svg("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
      text(PLOT.left - 6, y(value) + 4, "end", label(value)),
    ]),
    ticks,
    text((PLOT.left + PLOT.right) / 2, PLOT.height - 6, "middle", across),
    draw(x, y, unit),
  );
}

function point(x, y, shape) {
  return svg("text", { class: "point", x, y, "text-anchor": "middle", "dominant-baseline": "central" }, shape);
}

function detectionChart(within) {
  const most = Math.max(5, (within.at(-1)?.k ?? 0) + 1);
  const axes = { title: "Share detected within k steps", across: "k: steps after the fault fired" };
  return chart({ ...axes, least: 0, most, top: 1, label: percent }, (x, y) => {
    const rises = within.map(({ k, hits, n }) => `H${x(k)}V${y(hits / n)}`).join("");
    return svg(
      "g",
      { class: "series-0" },
      within.map(({ k, low, high }) => svg("line", { class: "whisker", x1: x(k), x2: x(k), y1: y(low), y2: y(high) })),
      svg("path", { class: "curve", d: `M${x(0)},${y(0)}${rises}H${x(most)}` }),
      within.map(({ k, hits, n }) => point(x(k), y(hits / n), SHAPES[0])),
    );
  });
}

function costChart(extra) {
  const top = 2 * Math.ceil(Math.max(...extra.map(([, n]) => n)) / 2);
  const [least, most] = [Math.min(0, extra[0][0]), Math.max(5, extra.at(-1)[0])];
  const axes = { title: "Trials by their extra steps", across: "trials, by steps more than the twin took" };
  return chart({ ...axes, least, most, top, label: number }, (x, y, unit) =>
    extra.map(([steps, n]) => {
      const [width, height] = [Math.max(1, unit * 0.7), Math.max(1, y(0) - y(n))];
      return svg("rect", { class: "column", x: x(steps) - width / 2, y: y(0) - height, width, height });
    }),
  );
}

function rescueChart(arms) {
  const series = [...Map.groupBy(arms, (arm) => arm.fix)].map(([fix, points], at) => ({
    points,
    name: fix ?? "nothing (control)",
    look: fix === null ? "series-control" : `series-${(at + 4) % 5}`,
    shape: fix === null ? "○" : SHAPES[(at + SHAPES.length - 1) % SHAPES.length],
  }));
  const steps = arms.map((arm) => arm.at);
  const axes = { title: "Rescue curve", across: "share recovered, by the step at which the fix was given" };
  const range = { least: Math.min(...steps), most: Math.max(...steps), top: 1, label: percent };
  const curves = chart({ ...axes, ...range }, (x, y, unit) =>
    series.map(({ points, look, shape }, at) => {
      // Offset the series, or equal rates would hide each other.
      const aside = (at - (series.length - 1) / 2) * Math.min(14, (0.8 * unit) / series.length);
      const placed = points.map((arm) => [x(arm.at) + aside, y(arm.hits / arm.n), arm]);
      return svg(
        "g",
        { class: look },
        svg("polyline", { class: "curve", points: placed.map(([a, b]) => `${a},${b}`).join(" ") }),
        placed.map(([a, b, { low, high }]) => [
          svg("line", { class: "whisker", x1: a, x2: a, y1: y(low), y2: y(high) }),
          point(a, b, shape),
        ]),
      );
    }),
  );
  const key = series.map(({ name, look, shape }) => h("p", h(`span.key.${look}`, shape), " ", h("code", name)));
  return h("div.pair", curves, h("div.stack", key));
}
