// What every page can do: toasts, copying, confirming, and the menu on a phone.
(() => {
  const TOAST_MS = 8000;
  const csrfToken = () => document.querySelector("meta[name=csrf-token]").content;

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

  /** Calls `setUp` once with each element that matches: now, or when it enters the page. */
  function each(selector, setUp) {
    const seen = new WeakSet();
    function look() {
      for (const element of document.querySelectorAll(selector)) {
        if (!seen.has(element)) setUp(element);
        seen.add(element);
      }
    }
    document.addEventListener("pagechange", look);
    look();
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

  window.kvdash = { toast, color, csrfToken, each };
})();
