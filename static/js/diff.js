// The diff's page: its outcome comes into view when it arrives, and fades once the question has changed.
(() => {
  const outcome = () => document.getElementById("diff-outcome");

  document.addEventListener("input", ({ target }) => {
    if (target.form?.id === "rollout" && target.name !== "name") outcome().classList.add("outdated");
  });
  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (target !== outcome()) return;
    target.classList.remove("outdated");
    target.querySelector("[data-outcome]").focus({ preventScroll: true });
    target.scrollIntoView({ block: "start" });
  });
  // A file cannot be read once it has been saved again, and the browser then sends nothing.
  document.addEventListener("htmx:sendError", ({ target }) => {
    const hasFiles = [...target.querySelectorAll("[type=file]")].some((input) => input.value);
    if (hasFiles) kvdash.toast("If you changed a file after choosing it, choose it again.", "error");
  });
})();
