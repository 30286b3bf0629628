// What every page can do: toasts, copying, confirming, and the menu on a phone.
(() => {
  const TOAST_MS = 8000;
  const csrfToken = document.querySelector("meta[name=csrf-token]").content;

  /** `level` is info, success, warning or error. */
  function toast(text, level = "info") {
    const notice = Object.assign(document.createElement("p"), { className: `notice ${level}`, textContent: text });
    const toasts = document.getElementById("toasts");
    toasts.append(notice);
    if (toasts.children.length > 3) toasts.firstChild.remove();
    setTimeout(() => notice.remove(), TOAST_MS);
  }

  /** A colour of the theme, for a canvas: `color("--series-1")`. */
  function color(name) {
    return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  }

  async function copy(button) {
    // Browsers offer the clipboard only on localhost and over TLS.
    if (!navigator.clipboard) return void prompt("Copy this:", button.dataset.copy);
    await navigator.clipboard.writeText(button.dataset.copy);
    toast("Copied.", "success");
  }

  document.addEventListener("click", ({ target }) => {
    const copier = target.closest("[data-copy]");
    if (copier) copy(copier);
    const menu = target.closest("[data-menu]");
    if (menu) menu.ariaExpanded = String(menu.ariaExpanded !== "true");
  });
  document.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });
  document.addEventListener("htmx:configRequest", ({ detail }) => (detail.headers["X-CSRFToken"] = csrfToken));
  document.addEventListener("htmx:sendError", () => toast("kvdash does not answer. This page may be stale.", "error"));
  document.addEventListener("htmx:responseError", ({ detail: { xhr } }) =>
    toast(`The request failed: ${xhr.status} ${xhr.statusText}`, "error"),
  );

  window.kvdash = { ...window.kvdash, toast, color, csrfToken };
})();
