// What every form does: it is sent once, it shows its errors, and an error loses nothing that was put into it.
(() => {
  // After this a form may be sent again, as when its first try was stopped. The server still carries it out once.
  const BUSY_MS = 10000;

  const filledGuarded = (form) => [...form.querySelectorAll("[data-guarded] > input")].filter((input) => input.value);

  function unfold(element) {
    for (let at = element.closest("details"); at; at = at.parentElement.closest("details")) at.open = true;
  }

  function showErrors(root) {
    root.querySelectorAll(".errorlist").forEach(unfold);
    root.querySelector("[aria-invalid=true]")?.focus();
    root.querySelector("form .notice.error")?.scrollIntoView({ block: "nearest" });
  }

  function showFailure(form, text) {
    form.querySelector("[data-failure]")?.remove();
    const notice = Object.assign(document.createElement("p"), { className: "notice error", role: "alert" });
    notice.textContent = text;
    notice.dataset.failure = "";
    form.prepend(notice);
    notice.scrollIntoView({ block: "nearest" });
  }

  function keep(old, input) {
    input.parentElement.querySelector("[data-dropped]")?.remove();
    if (input.type !== "file") return void (input.value = old.value);
    input.files = old.files;
    input.insertAdjacentHTML("afterend", '<div><button type="button" class="small">Remove the file</button></div>');
    input.nextElementSibling.firstChild.onclick = () => (input.value = "");
  }

  function showAnswer(form, page) {
    const answered = page.getElementById(filledGuarded(form)[0]?.id)?.form;
    document.body.dataset.refresh = "never";
    if (answered) {
      for (const old of filledGuarded(form)) keep(old, page.getElementById(old.id));
      form.replaceWith(answered);
    } else {
      document.querySelector("main").replaceWith(page.querySelector("main"));
    }
    document.dispatchEvent(new Event("pagechange"));
    showErrors(document);
  }

  /** A browser refuses to read a file that was saved again after it was chosen. */
  async function whyUnsent(form) {
    for (const file of filledGuarded(form).flatMap((input) => [...(input.files ?? [])])) {
      const isReadable = await file.slice(0, 1).arrayBuffer().catch(() => false);
      if (!isReadable) return `${file.name} has changed since you chose it. Choose it again.`;
    }
    return "kvdash did not answer. Try again.";
  }

  /** The server cannot send a file or a secret back, so a form that holds one does not leave the page until it succeeds. */
  async function sendInPlace(form, submitter) {
    let answer;
    try {
      const request = { method: "POST", body: new FormData(form, submitter), headers: { "X-Scripted-Form": "1" } };
      answer = await fetch(form.getAttribute("action") ?? "", request);
    } catch {
      return showFailure(form, await whyUnsent(form));
    } finally {
      if (answer?.status !== 204) form.ariaBusy = null;
      form.toggleAttribute("data-unconfirmed", !answer || answer.status >= 500);
    }
    const type = answer.headers.get("Content-Type") ?? "";
    if (answer.status === 204) location.assign(answer.headers.get("Location"));
    else if (type.includes("problem+json")) showFailure(form, (await answer.json()).detail);
    else if (!answer.ok) showFailure(form, `The request failed: ${answer.status} ${answer.statusText}`);
    else showAnswer(form, new DOMParser().parseFromString(await answer.text(), "text/html"));
  }

  // On the window, so that htmx and a question to confirm have had their say.
  addEventListener("submit", (event) => {
    const form = event.target;
    if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
    if (form.ariaBusy) return event.preventDefault();
    form.ariaBusy = "true";
    if (!filledGuarded(form).length) return void setTimeout(() => (form.ariaBusy = null), BUSY_MS);
    event.preventDefault();
    sendInPlace(form, event.submitter);
  });
  addEventListener("pageshow", () => [...document.forms].forEach((form) => (form.ariaBusy = null)));
  addEventListener("invalid", ({ target }) => unfold(target), { capture: true });
  showErrors(document);
})();
