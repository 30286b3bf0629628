// The page's one websocket. `kvdash.live.on` hears the frames of a type, or every "frame", or "lost" and "resumed".
(() => {
  const LONGEST_WAIT_MS = 3000;
  const toasted = { warning: "warning", alert: "error" };
  const events = new EventTarget();
  let socket, subscription, lastSeq;
  let failures = 0;

  const fire = (type, detail) => events.dispatchEvent(new CustomEvent(type, { detail }));

  /** Occupancy comes ten times a second, so it is asked for only where the page shows it. */
  function wanted() {
    const names = new Set([...document.querySelectorAll("[data-occupancy]")].map((each) => each.dataset.occupancy));
    return new URLSearchParams(["", ...names].sort().map((name) => ["occupancy", name])).toString();
  }

  function connect() {
    subscription = wanted();
    const after = lastSeq === undefined ? "" : `&after=${lastSeq}`;
    socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/live?changes&${subscription}${after}`);
    socket.onmessage = ({ data }) => receive(JSON.parse(data));
    socket.onclose = () => {
      if (!failures++) fire("lost");
      // The jitter keeps a thousand pages from coming back in the same instant.
      setTimeout(connect, Math.min(LONGEST_WAIT_MS, 250 * 2 ** failures) * (0.5 + Math.random() / 2));
    };
  }

  function receive(frame) {
    if (frame.type === "snapshot") {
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
    fire("frame", frame);
  }

  document.addEventListener("pagechange", () => {
    if (wanted() === subscription || socket?.readyState !== WebSocket.OPEN) return;
    socket.onclose = socket.onmessage = null;
    socket.close();
    connect();
  });
  document.addEventListener("DOMContentLoaded", connect);

  kvdash.live = { on: (type, listener) => events.addEventListener(type, ({ detail }) => listener(detail)) };
})();
