// A deployment's pool as squares, grouped by state and by kind of layer, with the host tier below it.
(() => {
  const MOST_SQUARES = { device: 1536, host: 512 };
  const PARTS = {
    device: [
      { label: "Active, full attention", series: "1", read: (each) => each.active_by_kind.full },
      { label: "Active, window", series: "4", read: (each) => each.active_by_kind.window, isRare: true },
      { label: "Active, recurrent state", series: "3", read: (each) => each.active_by_kind.state, isRare: true },
      { label: "Cached for reuse", series: "2", read: (each) => each.cached_blocks },
      { label: "Free", series: "free", read: (each) => each.free_blocks },
    ],
    host: [
      { label: "Held", series: "6", read: (each) => each.host_used_blocks },
      { label: "Free", series: "free", read: (each) => each.host_total_blocks - each.host_used_blocks },
    ],
  };

  /** Returns how many blocks a square stands for. */
  function drawTier(map, tier, sum) {
    const parts = PARTS[tier].map((part) => Object.assign(part, { blocks: sum(part.read) }));
    const blocks = parts.reduce((subtotal, part) => subtotal + part.blocks, 0);
    const perSquare = Math.ceil(blocks / MOST_SQUARES[tier]);
    const canvas = map.querySelector(`[data-tier=${tier}]`);
    canvas.hidden = !blocks;
    if (blocks) drawSquares(canvas, parts, perSquare, Math.ceil(blocks / perSquare));
    parts.forEach((part) => (part.isRare &&= !part.blocks));
    const entries = blocks ? parts.filter((part) => !part.isRare).map(legendEntry) : [item("Off. kv_offloading_size turns it on.")];
    map.querySelector(`[data-legend=${tier}]`).replaceChildren(...entries);
    return perSquare;
  }

  function drawSquares(canvas, parts, perSquare, squares) {
    const width = (canvas.width = Math.round(canvas.clientWidth * devicePixelRatio));
    const height = (canvas.height = Math.round(canvas.clientHeight * devicePixelRatio));
    if (!width) return;
    const rows = Math.max(1, Math.round(Math.sqrt((squares * height) / width)));
    const columns = Math.ceil(squares / rows);
    const edge = (index, count, length) => Math.round((index * length) / count);
    const gap = Math.ceil(devicePixelRatio * (width / columns > 14 ? 2 : 1));
    const context = canvas.getContext("2d");
    let [square, blocksSoFar] = [0, 0];
    for (const { series, blocks } of parts) {
      context.fillStyle = kvdash.color(series === "free" ? "--line" : `--series-${series}`);
      for (blocksSoFar += blocks; square * perSquare < blocksSoFar; square++) {
        const [column, row] = [Math.floor(square / rows), square % rows];
        const [x, y] = [edge(column, columns, width), edge(row, rows, height)];
        context.fillRect(x, y, edge(column + 1, columns, width) - x - gap, edge(row + 1, rows, height) - y - gap);
      }
    }
  }

  const item = (textContent) => Object.assign(document.createElement("li"), { textContent });

  function legendEntry({ label, series, blocks }) {
    const entry = item(`${label}: ${blocks.toLocaleString("en")}`);
    entry.prepend(Object.assign(document.createElement("span"), { className: `swatch series-${series}` }));
    return entry;
  }

  function draw() {
    const map = document.querySelector("[data-block-map]");
    const figures = map && kvdash.occupancy.total(map.dataset.deployment);
    if (!figures) return;
    const { sum, isStale, replicas, blockBytes } = figures;
    const perSquare = drawTier(map, "device", sum);
    drawTier(map, "host", sum);
    const shown = {
      usage: `${Math.round((100 * sum((each) => each.active_blocks)) / sum((each) => each.total_blocks))}%`,
      running: sum((each) => each.running),
      waiting: sum((each) => each.waiting),
    };
    for (const [name, value] of Object.entries(shown)) map.querySelector(`[data-figure=${name}]`).textContent = value;
    const square = `a square is ${perSquare > 1 ? `${perSquare} blocks` : "one block"} of ${kvdash.occupancy.bytes(blockBytes)}`;
    const caption = replicas > 1 ? `${replicas} replicas together; ${square}` : square;
    map.querySelector("[data-caption]").textContent = isStale ? "stale: the engine has not been heard from" : caption;
    map.classList.toggle("is-stale", isStale);
  }

  document.addEventListener("occupancychange", draw);
})();
