// The check page: hold back a half-typed name, mark the field at fault, set a stale answer aside, speak the verdicts.
(() => {
  // A model or a revision that is not among the suggestions may be looked up on the Hub, so it is not sent half typed.
  let unfinished = null;
  const HINT = "Press Enter to look it up.";

  function noteTyping({ target: field }) {
    if (!["model", "revision"].includes(field.name) || field.form?.id !== "question") return;
    const typed = field.value.trim().toLowerCase();
    const isSuggested = [...(field.list?.options ?? [])].some(({ value }) => value.toLowerCase() === typed);
    unfinished = typed && !isSuggested ? field : null;
    if (unfinished) reflectAnswer();
  }

  function leaveField({ target: field }) {
    // A field stays the active one while another window has the focus.
    if (field !== unfinished || field === document.activeElement) return;
    field.form.requestSubmit();
  }

  function reflectAnswer() {
    const problem = document.getElementById("problem");
    if (unfinished && problem.textContent !== HINT) {
      const hint = Object.assign(document.createElement("p"), { className: "notice info", textContent: HINT });
      problem.replaceChildren(hint);
      problem.dataset.field = "";
    }
    for (const field of document.getElementById("question").elements) {
      const atFault = field.name && field.name === problem.dataset.field;
      field.ariaInvalid = atFault ? "true" : null;
      if (atFault) field.closest("details")?.setAttribute("open", "");
    }
    const isStale = problem.hasChildNodes();
    document.getElementById("answers").inert = isStale;
    const verdicts = isStale ? [] : [...document.querySelectorAll(".verdict")];
    document.getElementById("spoken").textContent = verdicts.map((verdict) => verdict.innerText).join(" ");
  }

  document.addEventListener("input", noteTyping, true);
  document.addEventListener("focusout", leaveField);
  // A failed question is asked again by a script, which finishes no name.
  document.addEventListener("submit", ({ isTrusted }) => isTrusted && (unfinished = null), true);
  document.addEventListener("htmx:confirm", (event) => unfinished?.form === event.target && event.preventDefault());
  document.addEventListener("pagechange", reflectAnswer);
  document.addEventListener("requestfailed", () => (document.getElementById("spoken").textContent = ""));
  reflectAnswer();
})();
