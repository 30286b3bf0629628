// The prompt box. It speaks to /v1 as any client does, with the session in place of a token.
kvdash.each("[data-prompt] form", (form) => {
  const box = form.closest("[data-prompt]");
  const conversation = box.querySelector("[data-conversation]");
  const fields = form.elements;
  let messages = [];
  let answering;

  function say(className, textContent = "") {
    const line = conversation.appendChild(Object.assign(document.createElement("p"), { className, textContent }));
    conversation.scrollTop = conversation.scrollHeight;
    return line;
  }

  async function* events(response) {
    if (!response.ok) throw new Error((await response.json()).detail);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let piece; !(piece = await reader.read()).done; ) {
      const whole = (unfinished + piece.value).split("\n\n");
      unfinished = whole.pop();
      for (const event of whole.filter((each) => each.startsWith("data: {")).map((each) => JSON.parse(each.slice(6)))) {
        if (event.error) throw new Error(event.error.message);
        yield event;
      }
    }
  }

  function post(content) {
    const isChat = fields.mode.value === "chat";
    const input = isChat ? { messages: [...messages, { role: "user", content }] } : { prompt: content };
    const options = { max_tokens: Number(fields.max_tokens.value), stream: true, stream_options: { include_usage: true } };
    return fetch(isChat ? "/v1/chat/completions" : "/v1/completions", {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRFToken": kvdash.csrfToken() },
      body: JSON.stringify({ model: box.dataset.model, ...input, ...options }),
      signal: answering.signal,
    });
  }

  async function ask(content) {
    say("user", content);
    const answer = say("assistant");
    const askedAt = performance.now();
    let firstAt;
    try {
      for await (const { choices, usage } of events(await post(content))) {
        answer.textContent += choices[0]?.delta?.content ?? choices[0]?.text ?? "";
        if (answer.textContent) firstAt ??= performance.now();
        conversation.scrollTop = conversation.scrollHeight;
        if (usage) say("help", describe(usage, askedAt, firstAt ?? performance.now()));
      }
    } catch (error) {
      if (error.name !== "AbortError") say("notice error", error.message);
    }
    if (answer.textContent) messages.push({ role: "user", content }, { role: "assistant", content: answer.textContent });
  }

  function describe(usage, askedAt, firstAt) {
    const rate = (1000 * (usage.completion_tokens - 1)) / (performance.now() - firstAt);
    const prompt = `${usage.prompt_tokens} in (${usage.prompt_tokens_details.cached_tokens} from the cache)`;
    const pace = usage.completion_tokens > 1 ? `, then ${Math.round(rate)} tokens a second` : "";
    return `${prompt}, ${usage.completion_tokens} out; first token in ${Math.round(firstAt - askedAt)} ms${pace}`;
  }

  function setAnswering(controller) {
    answering = controller;
    fields.send.hidden = Boolean(controller);
    fields.halt.hidden = !controller;
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (answering) return;
    const content = fields.text.value;
    fields.text.value = "";
    fields.text.focus();
    setAnswering(new AbortController());
    await ask(content);
    setAnswering(null);
  });
  fields.text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  fields.halt.addEventListener("click", () => answering.abort());
  fields.clear.addEventListener("click", () => {
    answering?.abort();
    conversation.replaceChildren();
    setTimeout(() => (messages = []));
  });
});
