// A subject's charts: stored samples, continued by live frames on the shortest range.
kvdash.each("#history", (section) => {
  const LIVE_RANGE = "5m";
  const LIVE_SPAN_S = 300;
  const SILENT_AFTER_S = 12;
  const LIVE_STEP_S = 0.25;
  const LISTED_MARKS = 5;

  const share = (value) => `${+(value * 100).toFixed(1)}%`;
  const count = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
  const line = (column, label, series, options) => ({ column, label, series, ...options });
  const CHARTS = {
    cache: {
      format: share,
      isLive: true,
      lines: [
        line("usage", "In use", 1, { filled: true }),
        line("peak_usage", "Peak", 1, { dash: [3, 3], isCoarse: true }),
        line("cached_usage", "Reusable prefixes", 2),
        line("host_usage", "Host tier", 4),
      ],
    },
    requests: { format: count, isLive: true, lines: [line("running", "Running", 1, { filled: true }), line("waiting", "Waiting", 3)] },
    hits: { format: share, lines: [line("hit_rate", "From either tier", 2), line("host_hit_rate", "From the host tier", 4)] },
    preemptions: { format: count, lines: [line("preemptions", "Requests paused", 5, { bars: true })] },
  };

  const { url, kind, id } = section.dataset;
  const plots = new Map();
  const engines = new Map();
  let range = LIVE_RANGE;
  let history = null;
  let loadedAt = 0;
  let live = [];
  let reload;

  /** By the server's clock, which the samples follow. */
  const nowS = () => history.end_s + (performance.now() - loadedAt) / 1000;

  async function load() {
    clearTimeout(reload);
    const asked = range;
    const response = await fetch(`${url}?range=${asked}`).catch(() => null);
    const loaded = response?.ok ? await response.json() : null;
    if (asked !== range || response?.status === 404 || !section.isConnected) return;
    clearTimeout(reload);
    reload = setTimeout(load, 1000 * Math.min(loaded?.step_s ?? 5, 60));
    if (!loaded) return;
    [history, loadedAt] = [loaded, performance.now()];
    listMarks();
    draw();
  }

  /** A deployment sends a frame for each replica. */
  function receive(frame) {
    if (!history || String(frame[kind]) !== id) return;
    const time_s = nowS();
    engines.set(frame.replica, { ...frame, time_s });
    const present = [...engines.values()].filter((engine) => time_s - engine.time_s < SILENT_AFTER_S);
    const sum = (name) => (frame[name] === null ? null : present.reduce((total, engine) => total + engine[name], 0));
    const mean = (name) => sum(name) && sum(name) / present.length;
    const point = { time_s, running: sum("running"), waiting: sum("waiting") };
    for (const name of ["usage", "cached_usage", "host_usage"]) point[name] = mean(name);
    if (live.length > 1 && time_s - live.at(-2).time_s < LIVE_STEP_S) live.pop();
    live = [...live.filter((old) => time_s - old.time_s < LIVE_SPAN_S), point];
    if (range === LIVE_RANGE) draw(({ isLive }) => isLive);
  }

  /** Stored samples, then live ones, with a break wherever readings are missing. */
  function points({ isLive }) {
    const recent = isLive && range === LIVE_RANGE ? live : [];
    const { columns, step_s } = history;
    const stored = columns.time_s.map((_, row) => Object.fromEntries(Object.keys(columns).map((name) => [name, columns[name][row]])));
    const all = [...stored.filter(({ time_s }) => time_s < (recent[0]?.time_s ?? Infinity)), ...recent];
    const longestGapS = Math.max(SILENT_AFTER_S, 1.5 * step_s);
    return all.flatMap((point, index) =>
      all[index + 1]?.time_s - point.time_s > longestGapS ? [point, { time_s: point.time_s + step_s }] : [point],
    );
  }

  function draw(isWanted = () => true) {
    if (!history || document.hidden) return;
    section.querySelector("[data-empty]").hidden = history.columns.time_s.length > 0 || (range === LIVE_RANGE && live.length > 0);
    for (const [name, chart] of Object.entries(CHARTS).filter(([, chart]) => isWanted(chart))) {
      const rows = points(chart);
      const isReported = ({ column, isCoarse }) => !(isCoarse && history.step_s < 60) && rows.some((row) => row[column] != null);
      const lines = chart.lines.filter((one, index) => index === 0 || isReported(one));
      const data = ["time_s", ...lines.map(({ column }) => column)].map((column) => rows.map((row) => row[column] ?? null));
      plot(name, chart, lines).setData(data);
    }
  }

  /** A plot is made again when its lines or its colours change. */
  function plot(name, chart, lines) {
    const holder = section.querySelector(`[data-chart=${name}]`);
    const look = [document.documentElement.dataset.theme, holder.clientWidth, ...lines.map(({ column }) => column)].join();
    if (plots.get(name)?.look !== look) {
      plots.get(name)?.plot.destroy();
      plots.set(name, { look, plot: new uPlot(options(chart, lines, holder.clientWidth), [], holder) });
    }
    return plots.get(name).plot;
  }

  function options({ format }, lines, width) {
    const { color } = kvdash;
    const grid = { stroke: color("--line"), width: 1 };
    const axis = { stroke: color("--muted"), grid, ticks: { show: false }, font: "11px system-ui, sans-serif" };
    const shown = (self, value, series, row) => (row === null ? self.data[series]?.at(-1) : value) ?? null;
    const series = lines.map(({ label, series, filled, dash, bars }) => ({
      label,
      dash,
      stroke: color(`--series-${series}`),
      fill: filled || bars ? color(`--series-${series}`) + (bars ? "" : "26") : undefined,
      width: bars ? 0 : 1.5,
      paths: bars ? uPlot.paths.bars({ size: [0.8, 12, 2] }) : undefined,
      points: { show: false, size: 4, fill: color(`--series-${series}`), filter: bars ? undefined : alone },
      value: (...cursor) => (shown(...cursor) === null ? "—" : format(shown(...cursor))),
    }));
    return {
      width,
      height: 170,
      cursor: { drag: { x: false }, y: false, sync: { key: "history", setSeries: false } },
      legend: { markers: { fill: (self, index) => self.series[index].stroke() } },
      scales: {
        x: { range: () => [nowS() - (history.end_s - history.start_s), nowS()] },
        y: { range: (self, low, high) => [0, format === share ? 1 : Math.max(4, Math.ceil(high * 1.1))] },
      },
      axes: [
        { ...axis, size: 26, space: 60, values: (self, ticks, index, space, step_s) => ticks.map((time_s) => tick(time_s, step_s)) },
        { ...axis, size: 46, space: 28, values: (self, ticks) => ticks.map(format) },
      ],
      series: [{ label: "Time", value: (self, time_s) => (time_s ? moment(time_s) : "Latest") }, ...series],
      hooks: { draw: [drawMarks] },
    };
  }

  /** The points that no line reaches, which would otherwise not show. */
  function alone(self, series) {
    const values = self.data[series];
    return [...values.keys()].filter((row) => values[row] !== null && values[row - 1] == null && values[row + 1] == null);
  }

  function drawMarks(self) {
    const { ctx, bbox } = self;
    ctx.save();
    ctx.setLineDash([4, 3]);
    ctx.lineWidth = devicePixelRatio;
    for (const { time_s, kind } of history.marks.filter(({ time_s }) => time_s >= self.scales.x.min)) {
      const x = self.valToPos(time_s, "x", true);
      ctx.strokeStyle = kvdash.color(kind === "failed" ? "--bad" : "--warn");
      ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
    }
    ctx.restore();
  }

  function listMarks() {
    const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
    const items = history.marks.slice(-LISTED_MARKS).reverse().map(({ time_s, kind, message }) => {
      const item = make("li");
      const badge = make("span", { className: `badge ${kind === "failed" ? "error" : "warning"}`, textContent: kind });
      item.append(badge, make("time", { textContent: moment(time_s) }), message);
      return item;
    });
    section.querySelector(".marks").replaceChildren(...items);
  }

  /** uPlot's own labels are in one country's order, in which 1/2 is not the day that others read. */
  function tick(time_s, step_s) {
    const date = new Date(time_s * 1000);
    const isMidnight = date.getHours() + date.getMinutes() + date.getSeconds() === 0;
    if (isMidnight || step_s >= 24 * 3600) return date.toLocaleDateString([], { month: "short", day: "numeric" });
    return date.toLocaleTimeString([], { timeStyle: step_s < 60 ? "medium" : "short" });
  }

  function moment(time_s) {
    const dateStyle = history.end_s - history.start_s > 6 * 3600 ? "medium" : undefined;
    return new Date(time_s * 1000).toLocaleString([], { dateStyle, timeStyle: "medium" });
  }

  section.querySelector(".ranges").addEventListener("click", ({ target, currentTarget }) => {
    if (!target.value) return;
    for (const button of currentTarget.children) button.ariaPressed = String(button === target);
    range = target.value;
    load();
  });
  new ResizeObserver(() => draw()).observe(section);
  document.addEventListener("themechange", () => draw());
  document.addEventListener("visibilitychange", () => draw());
  kvdash.live.on("occupancy", receive);
  load();
});
