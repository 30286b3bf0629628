// Every chart. `kvdash.plot(holder, plot)` draws or redraws one; kvdash/web/plots.py describes `plot`.
(() => {
  const { color } = kvdash;
  const { formatOf, rangeOf, axisOf } = kvdash.plotAxes;
  /** For each holder: its latest `plot`, and the `chart` that was made for the `look` that it had. */
  const drawn = new WeakMap();
  const resizing = new ResizeObserver((entries) =>
    entries.forEach(({ target }) => draw(target, drawn.get(target).plot)),
  );

  /** uPlot takes one x for all traces. A trace is undefined, which breaks no line, where it has no point. */
  function align(traces) {
    const rowsAt = new Map();
    traces.forEach(({ points }, trace) => {
      for (const point of points) {
        const [x] = point;
        if (!rowsAt.has(x)) rowsAt.set(x, []);
        const rows = rowsAt.get(x);
        const isFree = (row) => !row.points[trace];
        if (!rows.some(isFree)) rows.push({ x, points: [] });
        rows.find(isFree).points[trace] = point;
      }
    });
    return [...rowsAt.values()].flat().sort((one, other) => one.x - other.x);
  }

  function seriesOf({ label, color: number, style }, isOverTime) {
    const stroke = color(`--series-${number}`);
    const paths = { bars: uPlot.paths.bars({ size: [0.8, 12, 2] }), scatter: () => null };
    const size = ["scatter", "thick"].includes(style) ? 8 : 5;
    return {
      label,
      stroke,
      dash: style === "dashed" ? [3, 3] : undefined,
      fill: { bars: stroke, area: `${stroke}26` }[style],
      width: { bars: 0, thick: 4 }[style] ?? 1.5,
      paths: paths[style],
      points: {
        size,
        fill: stroke,
        show: !isOverTime || style === "scatter",
        filter: isOverTime && !paths[style] ? alone : undefined,
      },
    };
  }

  /** The points that no line reaches, which would otherwise not show. */
  function alone(self, series) {
    const values = self.data[series];
    return [...values.keys()].filter(
      (row) => values[row] != null && values[row - 1] == null && values[row + 1] == null,
    );
  }

  /** The point that is closest to the pointer sets x. Of a series' own points there, this gives the closest's row. */
  function nearest(self, series) {
    const { left, top } = self.cursor;
    const [xs, ...traces] = self.data;
    const distance = (x, y) => Math.hypot(self.valToPos(x, "x") - left, self.valToPos(y, "y") - top);
    const points = traces
      .flatMap((ys, trace) => ys.flatMap((y, row) => (y == null ? [] : { trace, row, distance: distance(xs[row], y) })))
      .sort((one, other) => one.distance - other.distance);
    const own = points.find(({ trace, row }) => trace === series - 1 && xs[row] === xs[points[0].row]);
    return (own ?? points[0])?.row ?? null;
  }

  function annotate(self, annotations) {
    const { ctx, bbox } = self;
    const pixel = devicePixelRatio;
    for (const { x, y, label, tone } of annotations.filter(
      ({ x }) => x >= self.scales.x.min && x <= self.scales.x.max,
    )) {
      const across = self.valToPos(x, "x", true);
      const down = y == null ? bbox.top + 16 * pixel : self.valToPos(y, "y", true);
      const isOnTheLeft = across < bbox.left + bbox.width / 2;
      const place = [across + (isOnTheLeft ? 8 : -8) * pixel, down - 6 * pixel];
      ctx.save();
      ctx.strokeStyle = ctx.fillStyle = color(`--${tone}`);
      ctx.lineWidth = (y == null ? 1 : 1.75) * pixel;
      ctx.setLineDash(y == null ? [4, 3] : []);
      ctx.beginPath();
      if (y == null) ctx.rect(across, bbox.top, 0, bbox.height);
      else ctx.arc(across, down, 5 * pixel, 0, 2 * Math.PI);
      ctx.stroke();
      ctx.setLineDash([]);
      Object.assign(ctx, {
        strokeStyle: color("--surface"),
        lineWidth: 4 * pixel,
        lineJoin: "round",
        textBaseline: "bottom",
      });
      Object.assign(ctx, {
        font: `600 ${12 * pixel}px system-ui, sans-serif`,
        textAlign: isOnTheLeft ? "left" : "right",
      });
      ctx.strokeText(label ?? "", ...place);
      ctx.fillText(label ?? "", ...place);
      ctx.restore();
    }
  }

  /** `state` changes under the chart, so whatever is not part of the look is read from it on use. */
  function options(state, width) {
    const { x, y, traces, height } = state.plot;
    const isOverTime = x.scale === "time";
    const scaleOf = (name, { scale }) => ({
      time: scale === "time",
      ...(scale === "log" && { distr: 3, log: 2 }),
      range: (self, low, high) => rangeOf(state.plot, name, low, high),
    });
    /** Until a point is pointed at, a chart over time gives its latest figures. */
    function reading(self, value, series, row) {
      const [, shown, name] =
        (row === null && isOverTime ? state.rows.at(-1) : state.rows[row])?.points[series - 1] ?? [];
      if (shown == null) return isOverTime ? "—" : "";
      return name ? `${formatOf(y)(shown)} (${name})` : formatOf(y)(shown);
    }
    function position(self, value) {
      if (value == null) return isOverTime ? "Latest" : "";
      const shown = formatOf(x, self.scales.x.max - self.scales.x.min > 6 * 3600)(value);
      return isOverTime ? shown : `${x.label}: ${shown}`;
    }
    return {
      width,
      height,
      padding: isOverTime ? undefined : [24, 30, 0, 0],
      cursor: isOverTime
        ? { drag: { x: false }, y: false, sync: { key: "time", setSeries: false } }
        : { drag: { x: false }, x: false, y: false, dataIdx: nearest },
      legend: { markers: { fill: (self, index) => self.series[index].stroke() } },
      scales: { x: scaleOf("x", x), y: scaleOf("y", y) },
      axes: [axisOf(x, true), axisOf(y, false)],
      series: [
        { label: "", value: position },
        ...traces.map((trace) => ({ ...seriesOf(trace, isOverTime), value: reading })),
      ],
      hooks: { draw: [(self) => annotate(self, state.plot.annotations)] },
    };
  }

  function draw(holder, plot) {
    if (!drawn.has(holder)) {
      drawn.set(holder, {});
      resizing.observe(holder);
    }
    const state = drawn.get(holder);
    Object.assign(state, { plot, rows: align(plot.traces) });
    if (!holder.isConnected) {
      resizing.unobserve(holder);
      return state.chart?.destroy();
    }
    const withoutData = (key, value) => (["points", "annotations", "range"].includes(key) ? undefined : value);
    const look = JSON.stringify([document.documentElement.dataset.theme, holder.clientWidth, plot], withoutData);
    if (state.look !== look) {
      state.chart?.destroy();
      Object.assign(state, { look, chart: new uPlot(options(state, holder.clientWidth), [], holder) });
    }
    const ys = plot.traces.map((_, trace) => state.rows.map(({ points }) => points[trace]?.[1]));
    state.chart.setData([state.rows.map(({ x }) => x), ...ys]);
  }

  /** Those that the server put on the page. */
  function drawServed() {
    for (const holder of document.querySelectorAll("[data-plot]")) {
      const plot = JSON.parse(holder.dataset.plot);
      if (JSON.stringify(plot) === JSON.stringify(drawn.get(holder)?.plot)) continue;
      holder.ariaLabel = plot.description;
      draw(holder, plot);
    }
  }

  document.addEventListener("pagechange", drawServed);
  document.addEventListener("themechange", () => {
    for (const { parentElement: holder } of document.querySelectorAll(".uplot")) draw(holder, drawn.get(holder).plot);
  });
  drawServed();

  kvdash.plot = draw;
})();
