// A chart's axes: how far they reach, and how their figures read.
(() => {
  const FONT = "11px system-ui, sans-serif";
  const LABEL_FONT = "12px system-ui, sans-serif";
  const { color } = kvdash;

  function formatOf({ scale, unit, categories }, isLong) {
    if (scale === "time") return (time_s) => moment(time_s, isLong);
    if (categories?.length) return (index) => categories[index] ?? "";
    if (unit === "share") return (share) => `${+(share * 100).toFixed(1)}%`;
    return (count) =>
      count.toLocaleString("en", count < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 2 });
  }

  function moment(time_s, withDate) {
    return new Date(time_s * 1000).toLocaleString([], {
      dateStyle: withDate ? "medium" : undefined,
      timeStyle: "medium",
    });
  }

  /** uPlot's own labels are in one country's order, in which 1/2 is not the day that others read. */
  function timeTick(time_s, step_s) {
    const date = new Date(time_s * 1000);
    const isMidnight = date.getHours() + date.getMinutes() + date.getSeconds() === 0;
    if (isMidnight || step_s >= 24 * 3600) return date.toLocaleDateString([], { month: "short", day: "numeric" });
    return date.toLocaleTimeString([], { timeStyle: step_s < 60 ? "medium" : "short" });
  }

  function rangeOf(plot, name, low, high) {
    const { range, scale, categories } = plot[name];
    if (range) return range;
    if (categories?.length) return [0, categories.length - 1];
    const values = [low, high, ...plot.annotations.map((each) => each[name])].filter(Number.isFinite);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    if (!values.length) return [1, 2];
    if (scale === "log")
      return [2 ** Math.floor(Math.log2(least)), 2 ** Math.ceil(Math.log2(Math.max(most, 2 * least)))];
    return scale === "time" ? [least, most] : [Math.min(0, least), 1.1 * most || 1];
  }

  function axisOf(axis, isAcross) {
    const space = isAcross ? 70 : 28;
    const format = formatOf(axis);
    /** A logarithmic axis has a line at each power of two, and a label where there is room. */
    function thin(self, ticks) {
      const pixels = (isAcross ? self.bbox.width : self.bbox.height) / devicePixelRatio;
      const stride = Math.ceil((ticks.length * space) / pixels);
      return ticks.map((tick, index) => (index % stride ? null : tick));
    }
    const label = (value, step) => (axis.scale === "time" ? timeTick(value, step) : format(value));
    return {
      ...(axis.label && { label: axis.label, labelFont: LABEL_FONT, labelSize: 20 }),
      ...(axis.categories?.length && { incrs: [1, 2, 4, 8, 16, 32] }),
      ...(axis.scale === "log" && { filter: thin }),
      stroke: color("--muted"),
      grid: { stroke: color("--line"), width: 1 },
      ticks: { show: false },
      font: FONT,
      space,
      size: (self, labels) =>
        isAcross ? 26 : Math.max(46, 14 + 6.5 * Math.max(...(labels ?? []).map((each) => each.length))),
      values: (self, ticks, index, found, step) => ticks.map((tick) => (tick === null ? "" : label(tick, step))),
    };
  }

  Object.assign(kvdash, { moment, plotAxes: { formatOf, rangeOf, axisOf } });
})();
