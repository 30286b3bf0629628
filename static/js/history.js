// A subject's charts: stored samples, continued by live frames on the shortest range.
kvdash.each("#history", (section) => {
  const LIVE_RANGE = "5m";
  const LIVE_SPAN_S = 300;
  const SILENT_AFTER_S = 12;
  const LIVE_STEP_S = 0.25;
  const LISTED_MARKS = 5;
  const HEIGHT = 170;

  const line = (column, label, color, options) => ({ column, label, color, ...options });
  const latencies = (name) => [
    line(`${name}_p90_ms`, "p90", 1),
    line(`${name}_p50_ms`, "p50", 2),
    line(`${name}_p99_ms`, "p99", 3, { style: "dashed" }),
  ];
  const CHARTS = {
    cache: {
      unit: "share",
      isLive: true,
      lines: [
        line("usage", "In use", 1, { style: "area" }),
        line("peak_usage", "Peak", 1, { style: "dashed", leastStepS: 60 }),
        line("cached_usage", "Reusable prefixes", 2),
        line("host_usage", "Host tier", 4),
      ],
    },
    requests: {
      isLive: true,
      lines: [line("running", "Running", 1, { style: "area" }), line("waiting", "Waiting", 3)],
    },
    ttft: { lines: latencies("ttft") },
    tpot: { lines: latencies("tpot") },
    rate: {
      leastTop: 1,
      lines: [
        line("request_rate", "Finished", 1, { style: "area" }),
        line("peak_request_rate", "Busiest minute", 1, { style: "dashed", leastStepS: 3600 }),
      ],
    },
    lengths: { lines: [line("input_len", "Prompt", 1), line("output_len", "Answer", 2)] },
    hits: {
      unit: "share",
      lines: [line("hit_rate", "From either tier", 2), line("host_hit_rate", "From the host tier", 4)],
    },
    preemptions: { lines: [line("preemptions", "Requests paused", 5, { style: "bars" })] },
  };

  const { url, kind, id } = section.dataset;
  const engines = new Map();
  let range = LIVE_RANGE;
  let history = null;
  let loadedAt = 0;
  let live = [];
  let reload;

  /** By the server's clock, which the samples follow. */
  const nowS = () => history.end_s + (performance.now() - loadedAt) / 1000;
  const spanS = () => history.end_s - history.start_s;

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

  /** Null where no engine reports the figure. */
  function sum(engines, read) {
    const figures = engines.map(read).filter((figure) => figure != null);
    return figures.length ? figures.reduce((total, figure) => total + figure) : null;
  }

  /** A share of all the engines' blocks, as the stored samples give it. A watched server sends one frame, with no size. */
  function pooled(engines, share, size) {
    const reporting = engines.filter((engine) => engine[share] != null);
    const blocks = sum(reporting, (engine) => engine[size] ?? 1);
    return blocks ? sum(reporting, (engine) => engine[share] * (engine[size] ?? 1)) / blocks : null;
  }

  /** A deployment sends a frame for each replica. */
  function receive(frame) {
    if (!history || String(frame[kind]) !== id) return;
    const time_s = nowS();
    engines.set(frame.replica, { ...frame, time_s });
    const present = [...engines.values()].filter((engine) => time_s - engine.time_s < SILENT_AFTER_S);
    const point = {
      time_s,
      running: sum(present, (engine) => engine.running),
      waiting: sum(present, (engine) => engine.waiting),
      usage: pooled(present, "usage", "total_blocks"),
      cached_usage: pooled(present, "cached_usage", "total_blocks"),
      host_usage: pooled(present, "host_usage", "host_total_blocks"),
    };
    if (live.length > 1 && time_s - live.at(-2).time_s < LIVE_STEP_S) live.pop();
    live = [...live.filter((old) => time_s - old.time_s < LIVE_SPAN_S), point];
    if (range === LIVE_RANGE) draw(({ isLive }) => isLive);
  }

  /** Stored samples, then live ones, with a break wherever readings are missing. */
  function points({ isLive }) {
    const recent = isLive && range === LIVE_RANGE ? live : [];
    const { columns, step_s } = history;
    const stored = columns.time_s.map((_, row) =>
      Object.fromEntries(Object.keys(columns).map((name) => [name, columns[name][row]])),
    );
    const all = [...stored.filter(({ time_s }) => time_s < (recent[0]?.time_s ?? Infinity)), ...recent];
    const longestGapS = Math.max(SILENT_AFTER_S, 1.5 * step_s);
    return all.flatMap((point, index) =>
      all[index + 1]?.time_s - point.time_s > longestGapS ? [point, { time_s: point.time_s + step_s }] : [point],
    );
  }

  function draw(isWanted = () => true) {
    if (!history || document.hidden) return;
    section.querySelector("[data-empty]").hidden =
      history.columns.time_s.length > 0 || (range === LIVE_RANGE && live.length > 0);
    for (const [name, chart] of Object.entries(CHARTS).filter(([, chart]) => isWanted(chart))) {
      const rows = points(chart);
      const { leastTop = 4 } = chart;
      const isReported = ({ column, leastStepS = 0 }) =>
        history.step_s >= leastStepS && rows.some((row) => row[column] != null);
      const lines = chart.lines.filter((one, index) => index === 0 || isReported(one));
      const traces = lines.map((one) => ({ ...one, points: rows.map((row) => [row.time_s, row[one.column] ?? null]) }));
      const highest = Math.max(0, ...traces.flatMap((trace) => trace.points.map(([, value]) => value)));
      kvdash.plot(section.querySelector(`[data-chart=${name}]`), {
        x: { scale: "time", range: [nowS() - spanS(), nowS()] },
        y: { unit: chart.unit, range: [0, chart.unit === "share" ? 1 : Math.max(leastTop, Math.ceil(highest * 1.1))] },
        traces,
        annotations: history.marks.map(({ time_s, kind }) => ({ x: time_s, tone: kind === "failed" ? "bad" : "warn" })),
        height: HEIGHT,
      });
    }
  }

  function listMarks() {
    const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
    const items = history.marks
      .slice(-LISTED_MARKS)
      .reverse()
      .map(({ time_s, kind, message }) => {
        const item = make("li");
        const badge = make("span", {
          className: `badge ${kind === "failed" ? "error" : "warning"}`,
          textContent: kind,
        });
        item.append(badge, make("time", { textContent: kvdash.moment(time_s, spanS() > 6 * 3600) }), message);
        return item;
      });
    section.querySelector(".marks").replaceChildren(...items);
  }

  section.querySelector(".ranges").addEventListener("click", ({ target, currentTarget }) => {
    if (!target.value) return;
    for (const button of currentTarget.children) button.ariaPressed = String(button === target);
    range = target.value;
    load();
  });
  document.addEventListener("visibilitychange", () => draw());
  kvdash.live.on("occupancy", receive);
  load();
});
