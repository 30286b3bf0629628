// What htmx asks for. A part of a page never keeps the answer to an earlier question: it says that the new one failed.
(() => {
  const TIMEOUT_MS = 30_000;
  /** The notice of each element whose GET failed. */
  const failures = new Map();

  function reasonOf({ status, statusText, responseText }) {
    if (!status) return "kvdash does not answer.";
    try {
      return JSON.parse(responseText).detail;
    } catch {
      return `The request failed: ${status} ${statusText}.`;
    }
  }

  /** Sends each failed GET again, and tells whether one was a form's. */
  function askAgain() {
    for (const asker of failures.keys()) {
      if (asker.isConnected) htmx.trigger(asker, asker.matches("form") ? "submit" : "retry");
      else failures.delete(asker);
    }
    return [...failures.keys()].some((asker) => asker.matches("form"));
  }

  function fail({ detail: { elt, target, xhr, requestConfig } }) {
    if (requestConfig.verb !== "get") return kvdash.toast(reasonOf(xhr), "error");
    const notice = failures.get(elt) ?? Object.assign(document.createElement("p"), { role: "alert" });
    Object.assign(notice, {
      className: "notice error failure",
      textContent: `${reasonOf(xhr)} This page keeps asking.`,
    });
    if (!notice.isConnected) target.prepend(notice);
    failures.set(elt, notice);
    document.dispatchEvent(new Event("requestfailed"));
  }

  document.addEventListener("htmx:configRequest", ({ detail }) => {
    detail.headers["X-CSRFToken"] = kvdash.csrfToken();
    if (detail.verb === "get") detail.timeout = TIMEOUT_MS;
  });
  for (const type of ["sendError", "responseError", "timeout"]) document.addEventListener(`htmx:${type}`, fail);
  document.addEventListener("htmx:beforeSwap", ({ detail: { isError, requestConfig } }) => {
    if (isError) return;
    failures.get(requestConfig.elt)?.remove();
    failures.delete(requestConfig.elt);
  });
  document.addEventListener("htmx:afterSettle", () => document.dispatchEvent(new Event("pagechange")));

  // On the way back, a browser fills a form with what was last typed, beside the answer to what was asked before.
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") return;
    for (const form of document.querySelectorAll("form:not([method=post], [data-keep], [data-keep] *)")) {
      if (!(persisted && form.matches("[hx-get]"))) form.reset();
    }
  });

  kvdash.askAgain = askAgain;
})();
