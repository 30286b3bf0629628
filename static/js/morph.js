// Makes the page look like a fresh copy of it, and leaves alone what the user or a script has done to it.
(() => {
  const FIELDS = "input:not([type=hidden]), select, textarea";
  const HOLDS_STATE = `${FIELDS}, form, button, a, summary, [tabindex], h2, p, pre`;

  function isEdited(field) {
    if (field.matches("select")) {
      return (
        field.selectedIndex !==
        Math.max(
          0,
          [...field.options].findIndex((each) => each.defaultSelected),
        )
      );
    }
    if (field.matches("[type=checkbox], [type=radio]")) return field.checked !== field.defaultChecked;
    return field.value !== field.defaultValue;
  }

  /** Whether a form or a field has been typed in, holds the cursor, is being sent or shows why it was refused. */
  function isInUse(element) {
    if (element.matches("form[aria-busy], form[method=post]:has(.errorlist, .notice.error)")) return true;
    const fields = element.matches(FIELDS) ? [element] : [...element.querySelectorAll(FIELDS)];
    return fields.some((field) => field === document.activeElement || isEdited(field));
  }

  /** What an element is known by in both copies, where it has no id. */
  function keyOf(element) {
    const attributes = ["aria-label", "action", "name", "href"].map((name) => element.getAttribute(name));
    const content = element.matches("form") ? element.querySelector(FIELDS)?.name : element.textContent;
    return [element.tagName, attributes.join("") || content].join();
  }

  function byUniqueKey(root) {
    const elements = new Map();
    for (const element of root.querySelectorAll(`:is(${HOLDS_STATE}):not([id], [data-keep] *)`)) {
      const key = keyOf(element);
      elements.set(key, elements.has(key) ? null : element);
    }
    return elements;
  }

  /** Idiomorph follows an element that moves only by its id, so each that is plainly in both copies is lent one. */
  function lendIds(oldRoot, freshRoot) {
    const fresh = byUniqueKey(freshRoot);
    const paired = [...byUniqueKey(oldRoot)].filter(([key, old]) => old && fresh.get(key));
    paired.forEach(([key, old], index) => (old.id = fresh.get(key).id = `lent-${index}`));
  }

  const callbacks = {
    beforeNodeMorphed(old, fresh) {
      if (!(old instanceof Element)) return true;
      if (old.matches("[data-keep]")) {
        Object.assign(old.dataset, fresh.dataset);
        return false;
      }
      return !(old.matches(`form, ${FIELDS}`) && keyOf(old) === keyOf(fresh) && isInUse(old));
    },
    // These are the user's: what is unfolded, and how far a text box was pulled out.
    beforeAttributeUpdated: (name) => !["open", "aria-expanded", "style"].includes(name),
  };

  /** Whatever is inside an element with an id and `data-keep` is left to the script that draws it. */
  function morph(fresh) {
    document.title = fresh.title;
    lendIds(document.body, fresh.body);
    Idiomorph.morph(document.body, [...fresh.body.childNodes], { morphStyle: "innerHTML", callbacks });
    document.querySelectorAll("[id^=lent-]").forEach((element) => element.removeAttribute("id"));
    // Signing in again changes the token, which a form in use would not learn.
    // One that may have been carried out keeps its own, by which the server knows it when it is sent again.
    const token = fresh.querySelector("meta[name=csrf-token]").content;
    document.querySelector("meta[name=csrf-token]").content = token;
    const settled = "form:not([aria-busy], [data-unconfirmed])";
    document.querySelectorAll(`${settled} [name=csrfmiddlewaretoken]`).forEach((field) => (field.value = token));
    htmx.process(document.body);
    document.dispatchEvent(new Event("pagechange"));
  }

  const hasUnsentText = () => [...document.querySelectorAll(`form[method=post] :is(${FIELDS})`)].some(isEdited);

  Object.assign(kvdash, { morph, hasUnsentText });
})();
