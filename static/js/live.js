// The page's one websocket. Each frame becomes a `live:<type>` event that bubbles from the body.
(() => {
  const TICK_MS = 5000;
  const LONGEST_WAIT_MS = 3000;
  const ACCESS_ENDED = 1008;
  const toasted = { warning: "warning", alert: "error" };
  const banner = Object.assign(document.createElement("p"), {
    className: "notice warning",
    role: "status",
    id: "offline",
    textContent: "kvdash does not answer, so what this page shows is stale. It reconnects by itself.",
  });
  let socket, subscription, lastSeq;
  let failures = 0;

  const fire = (type, detail) => document.body.dispatchEvent(new CustomEvent(`live:${type}`, { detail, bubbles: true }));

  /** Occupancy comes ten times a second, so it is asked for only where the page shows it. */
  function wanted() {
    const names = new Set([...document.querySelectorAll("[data-occupancy]")].map((each) => each.dataset.occupancy));
    return names.has("*") ? "" : new URLSearchParams(["", ...names].sort().map((name) => ["occupancy", name])).toString();
  }

  function connect() {
    subscription = wanted();
    const after = lastSeq === undefined ? "" : `&after=${lastSeq}`;
    socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/live?${subscription}${after}`);
    socket.onmessage = ({ data }) => receive(JSON.parse(data));
    socket.onclose = ({ code }) => {
      if (code === ACCESS_ENDED) return location.reload();
      if (failures++) document.querySelector(".page-header").after(banner);
      // The jitter keeps a thousand pages from coming back in the same instant.
      setTimeout(connect, Math.min(LONGEST_WAIT_MS, 250 * 2 ** failures) * (0.5 + Math.random() / 2));
    };
  }

  function receive(frame) {
    if (frame.type === "snapshot") {
      banner.remove();
      if (failures) fire("resumed");
      failures = 0;
      lastSeq = Math.min(lastSeq ?? frame.seq, frame.seq);
    } else if (frame.seq) {
      lastSeq = Math.max(lastSeq, frame.seq);
    }
    if (frame.message && frame.type in toasted) {
      kvdash.toast(`${frame.name}: ${frame.message}`, frame.state === "resolved" ? "success" : toasted[frame.type]);
    }
    fire(frame.type, frame);
  }

  document.addEventListener("htmx:afterSettle", () => {
    if (wanted() === subscription || socket.readyState !== WebSocket.OPEN) return;
    socket.onclose = socket.onmessage = null;
    socket.close();
    connect();
  });
  // A part that is read again stays scrolled to where it was.
  const scrolled = new Map();
  const remember = ({ target }) => target.id && scrolled.set(target.id, [target.scrollLeft, target.scrollTop]);
  document.addEventListener("scroll", remember, { capture: true, passive: true });
  document.addEventListener("htmx:afterSwap", () => scrolled.forEach((place, id) => document.getElementById(id)?.scrollTo(...place)));
  // Pages read themselves again at each tick, which would take away a selection.
  setInterval(() => !failures && !document.hidden && getSelection().isCollapsed && fire("tick"), TICK_MS);
  document.addEventListener("DOMContentLoaded", connect);

  kvdash.live = { on: (type, listener) => document.addEventListener(`live:${type}`, ({ detail }) => listener(detail)) };
})();
