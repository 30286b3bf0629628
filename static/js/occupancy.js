// Each replica's latest occupancy, the bars that show it, and the progress of a start.
(() => {
  // A worker repeats an idle engine's figures every two seconds.
  const STALE_MS = 7000;
  const STAGES = { download: "Downloading", load: "Loading the weights", compile: "Compiling", profile: "Measuring memory" };
  const latest = new Map();
  const starts = new Map();
  let isDue = false;

  /** A deployment's replicas added up. Those that have gone quiet count only if all have, and then it is stale. */
  function total(deploymentId, replicaId) {
    const own = [...latest.values()].filter((each) => each.deployment == deploymentId && (!replicaId || each.replica == replicaId));
    const fresh = own.filter((each) => performance.now() - each.heardAt < STALE_MS);
    const counted = fresh.length ? fresh : own.slice(-1);
    if (!counted.length) return null;
    const sum = (read) => counted.reduce((subtotal, each) => subtotal + (read(each) ?? 0), 0);
    return { sum, replicas: counted.length, blockBytes: counted[0].block_bytes, isStale: !fresh.length };
  }

  function bytes(count) {
    const power = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
    return `${Number((count / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
  }

  function drawUsage(element) {
    const figures = total(element.dataset.usage, element.dataset.replica);
    if (!figures) return;
    const { sum, isStale } = figures;
    const percent = (read) => (100 * sum(read)) / sum((each) => each.total_blocks);
    const active = percent((each) => each.active_blocks);
    const [cachedBar, activeBar] = element.querySelectorAll("rect");
    activeBar.setAttribute("width", `${active}%`);
    cachedBar.setAttribute("width", `${active + percent((each) => each.cached_blocks)}%`);
    const queue = `${sum((each) => each.running)} running, ${sum((each) => each.waiting)} waiting`;
    element.lastElementChild.textContent = `${Math.round(active)}% · ${isStale ? "stale" : queue}`;
    element.title = `${Math.round(percent((each) => each.cached_blocks))}% more keeps prefixes for reuse`;
    element.classList.toggle("is-stale", isStale);
  }

  function drawProgress(element) {
    const { stage, done, total } = starts.get(Number(element.dataset.progress)) ?? element.dataset;
    if (!stage) return;
    Object.assign(element.querySelector("progress"), { max: Number(total) || 1, value: Number(done) });
    const count = stage === "download" ? `${bytes(done)} of ${bytes(total)}` : `${done} of ${total}`;
    element.lastElementChild.textContent = `${STAGES[stage] ?? stage}: ${count}`;
  }

  function draw() {
    isDue = false;
    document.querySelectorAll("[data-usage]").forEach(drawUsage);
    document.querySelectorAll("[data-progress]").forEach(drawProgress);
    document.dispatchEvent(new Event("occupancychange"));
  }

  function drawSoon() {
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  }

  function hear(frame) {
    if (!frame.replica) return;
    latest.delete(frame.replica);
    latest.set(frame.replica, { ...frame, heardAt: performance.now() });
    starts.delete(frame.replica);
    drawSoon();
  }

  /** An engine that has exited must not be added to its successor. */
  function dropExited({ id, running_replicas: running }) {
    for (const [replica, each] of latest) {
      if (each.deployment === id && running?.includes(replica) === false) latest.delete(replica);
    }
    drawSoon();
  }

  kvdash.live.on("occupancy", hear);
  kvdash.live.on("deployment", dropExited);
  kvdash.live.on("snapshot", ({ occupancy }) => occupancy.forEach(hear));
  kvdash.live.on("progress", (frame) => (starts.set(frame.replica, frame), drawSoon()));
  document.addEventListener("pagechange", draw);
  setInterval(drawSoon, 1000);
  drawSoon();

  kvdash.occupancy = { total, bytes };
})();
