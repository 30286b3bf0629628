// Keeps every page current, by reading it again. The body's `data-refresh` says when:
//   always    at each change that the server announces, and on a timer, since a silent host announces nothing
//   APP ...   only when a user changes something in one of these apps: for pages that are costly to work out
//   never     for the answer to a POST, which a GET would not give again
(() => {
  const IDLE_MS = 5000;
  const SOON_MS = 700;
  const LONGEST_GAP_MS = 30_000;
  const TIMEOUT_MS = 30_000;
  const LEAVING_MS = 15_000;
  const NOTICES = {
    offline: "kvdash does not answer, so what this page shows is stale. It reconnects by itself.",
    failing: "kvdash cannot read this page again, so what it shows is stale. It keeps trying.",
    gone: "This has been deleted. The page shows how it last was.",
    "signed-out": "You are signed out, so what this page shows is stale. Sign in on another tab to go on here.",
  };
  const page = document.body.dataset;
  let isDue = false;
  let isReading = false;
  let isGone = false;
  let refusals = 0;
  let readAt = performance.now();
  let notBefore = readAt + SOON_MS;
  let timer;

  /** One notice at a time, however often its cause is met. */
  function say(id) {
    const holder = document.getElementById("staleness");
    if (holder.firstChild?.id === id) return;
    const notice = Object.assign(document.createElement("p"), {
      id,
      className: "notice warning",
      textContent: NOTICES[id],
    });
    holder.replaceChildren(...(id ? [notice] : []));
  }

  function schedule() {
    clearTimeout(timer);
    if (isReading || isGone || document.hidden || !(isDue || page.refresh === "always")) return;
    const isUrgent = isDue || document.querySelector("[data-in-progress]");
    timer = setTimeout(refresh, Math.max(notBefore, isUrgent ? 0 : readAt + IDLE_MS) - performance.now());
  }

  function refreshSoon() {
    isDue = true;
    schedule();
  }

  function pause(waitMs) {
    notBefore = Math.max(notBefore, performance.now() + waitMs);
  }

  function retryIn(waitMs) {
    pause(waitMs);
    refreshSoon();
  }

  async function refresh() {
    const startedAt = performance.now();
    const address = location.pathname + location.search;
    [isDue, isReading] = [false, true];
    const answer = await read(address).catch(() => ({}));
    [isReading, readAt] = [false, performance.now()];
    const isOvertaken = address !== location.pathname + location.search || notBefore > readAt;
    // A page that is slow to make takes a fifth of a server's core at most.
    pause(Math.min(LONGEST_GAP_MS, Math.max(SOON_MS, 4 * (readAt - startedAt))));
    schedule();
    if (isOvertaken) refreshSoon();
    else show(answer);
  }

  async function read(address) {
    const headers = { Accept: "text/html", "X-Refresh": "1" };
    const response = await fetch(address, { headers, redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const isRefused = response.type === "opaqueredirect" || [401, 403].includes(response.status);
    return { isRefused, status: response.status, html: await response.text() };
  }

  function show({ isRefused, status, html }) {
    refusals = isRefused ? refusals + 1 : 0;
    if (isRefused) return leave();
    if (!status || status >= 500) {
      say(status ? "failing" : "offline");
      return retryIn(IDLE_MS);
    }
    const hasUnansweredForm = kvdash.askAgain();
    if (page.refresh === "never") return say();
    if (status === 404) return showGone();
    if (status !== 200) return say("failing");
    say();
    // The address still holds the question before the one that failed, so its answer would be the wrong one.
    if (!hasUnansweredForm) kvdash.morph(new DOMParser().parseFromString(html, "text/html"));
  }

  /** One refusal proves nothing: a new password ends the old session a moment before the browser has the new one. */
  function leave() {
    if (refusals === 1) return retryIn(2 * SOON_MS);
    if (!kvdash.hasUnsentText() && page.refresh !== "never") return location.reload();
    say("signed-out");
    retryIn(IDLE_MS);
  }

  function showGone() {
    isGone = true;
    clearTimeout(timer);
    say("gone");
    document.querySelector("main").classList.add("is-gone");
    document
      .querySelectorAll("main form :is(button, input, select, textarea)")
      .forEach((each) => (each.disabled = true));
  }

  function hear({ type, name, seq }) {
    const isNews = type === "change" || seq !== undefined;
    const isNewsOfItsApps = type === "change" && page.refresh.split(" ").includes(name);
    if (page.refresh === "always" ? isNews : isNewsOfItsApps) refreshSoon();
  }

  kvdash.live.on("frame", hear);
  kvdash.live.on("lost", refreshSoon);
  kvdash.live.on("resumed", refreshSoon);
  document.addEventListener("requestfailed", () => retryIn(IDLE_MS));
  document.addEventListener("htmx:beforeRequest", (event) => isGone && event.preventDefault());
  document.addEventListener("visibilitychange", schedule);
  // What a form changes is announced before its answer comes, and the page must not react to its own doing.
  addEventListener("submit", ({ defaultPrevented }) => defaultPrevented || retryIn(LEAVING_MS));
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    notBefore = 0;
    refreshSoon();
  });
  schedule();
})();
