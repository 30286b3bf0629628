// After each answer on the check page: mark the field at fault, set a stale answer aside, and speak the verdicts.
(() => {
  function reflectAnswer() {
    const problem = document.getElementById("problem");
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

  document.addEventListener("pagechange", reflectAnswer);
  document.addEventListener("requestfailed", () => (document.getElementById("spoken").textContent = ""));
  reflectAnswer();
})();
