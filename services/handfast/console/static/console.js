// Keeps a page up to date. Every page works without this.
"use strict";

const EVERY_MS = 1000;
const refresh = { headers: { "Handfast-Refresh": "1" } };
const live = document.getElementById("live");
let latest = null; // The content last fetched, which may not all be shown.
let typed = false;
let sending = false;

const noteIn = (question) => question.querySelector("textarea")?.value;
const isOvertaken = (question) => question.classList.contains("overtaken");
const parsed = (html) => new DOMParser().parseFromString(html, "text/html");
const twinOf = (element, root) => root.querySelector(`#${CSS.escape(element.id)}`);

// A question that is folded away, with nothing typed in it, is not being answered.
function questionsIn(root) {
  return [...root.querySelectorAll("[data-question]")].filter((one) => one.open !== false || noteIn(one));
}

// Change only what differs, so that ticks, typed notes, open panels and the focus stay where they are.
// An element is only ever reused for one with the same id: a tick cannot pass to another save.
// The `pinned` questions stay exactly as they are, with the revision that they name, and new ones go after them.
function morph(old, fresh, pinned) {
  if (pinned.includes(old) || old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
    return;
  }
  if (old.nodeName === "TEXTAREA") return;
  if (pinned.some((question) => old.contains(question))) {
    if (!fresh.children.length) return;
    if (old.hasAttribute("data-questions")) {
      old.append(...[...fresh.children].filter((question) => !twinOf(question, old)));
      return;
    }
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "style" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let here = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id && [...old.children].find((other) => other.id === child.id);
    while (twin && here && !here.id) {
      const next = here.nextSibling;
      here.remove();
      here = next;
    }
    if (twin && here !== twin) here = old.insertBefore(twin, here);
    if (!here || (here.id || "") !== (child.id || "")) {
      old.insertBefore(child, here);
    } else {
      const next = here.nextSibling;
      morph(here, child, pinned);
      here = next;
    }
  }
  while (here) {
    const next = here.nextSibling;
    here.remove();
    here = next;
  }
}

// Tries the update on an unseen copy. Rows and banners come in any size, so only the layout can tell.
function wouldDisplace(fresh) {
  const box = (element, root) => {
    const { top, height } = element.getBoundingClientRect();
    return [top - root.getBoundingClientRect().top, height];
  };
  const inSight = questionsIn(live).filter((question) => {
    const { top, bottom } = question.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  if (!inSight.length) return false;
  const before = inSight.map((question) => box(question, live));
  const trial = live.cloneNode(true);
  morph(trial, fresh.cloneNode(true), questionsIn(trial));
  Object.assign(trial.style, { position: "fixed", visibility: "hidden", width: getComputedStyle(live).width });
  live.after(trial);
  const after = inSight.map((question) => box(twinOf(question, trial), trial)).flat();
  trial.remove();
  return before.flat().some((pixels, index) => Math.abs(pixels - after[index]) > 1);
}

// It keeps its place and its note, can no longer be answered, and says who did what.
function overtake(question, reason) {
  question.classList.add("overtaken");
  for (const control of question.querySelectorAll("button, input")) control.disabled = true;
  for (const box of question.querySelectorAll("input[type=checkbox]")) box.checked = false;
  question.append(Object.assign(document.createElement("p"), { className: "notice warn", role: "status", textContent: reason }));
}

async function update(fresh) {
  const gone = questionsIn(live).filter((question) => !isOvertaken(question) && !twinOf(question, fresh));
  const reasons = await Promise.all(gone.map((question) => fetched(question.dataset.question)));
  gone.forEach((question, index) => overtake(question, reasons[index]));
  latest = fresh;

  const warnings = document.getElementById("warnings");
  warnings.style.minHeight = questionsIn(live).length ? getComputedStyle(warnings).height : "";
  // A run's next question looks just like the one that has gone, so it waits to be asked for wherever it would be.
  const isNew = (question) => !twinOf(question, live);
  const succeeds = live.querySelector(".panel.overtaken") && questionsIn(fresh).some(isNew);
  const held = succeeds || wouldDisplace(fresh);
  if (!held) morph(live, fresh.cloneNode(true), questionsIn(live));
  // A banner would push the questions down, and must not wait for a click. So its headline floats until then.
  const headlines = (root) => [...root.querySelectorAll("#warnings strong")].map((one) => `${one.textContent} `);
  const unseen = headlines(fresh).filter((headline) => !headlines(live).includes(headline)).join("");
  const floating = document.getElementById("held-warnings");
  if (floating.textContent !== unseen) floating.textContent = unseen;
  document.getElementById("held").hidden = !held && !questionsIn(live).some(isOvertaken);
}

// Only the person's own click lets questions move.
function catchUp() {
  for (const question of questionsIn(live).filter(isOvertaken)) {
    if (noteIn(question)) {
      const unsent = document.getElementById("unsent").content.cloneNode(true);
      unsent.querySelector("q").textContent = noteIn(question);
      live.before(unsent);
    }
    question.remove();
  }
  document.getElementById("warnings").style.minHeight = "";
  document.getElementById("held").hidden = true;
  morph(live, latest.cloneNode(true), []);
  live.focus();
}

async function fetched(address, options = refresh) {
  const reply = await fetch(address, options);
  if (reply.status === 401) location.reload(); // Signed out: the values must leave the screen.
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.text();
}

async function keepUp() {
  const options = typed ? {} : refresh; // Someone who is typing is not idle, and must not be signed out.
  const began = performance.now();
  typed = false;
  try {
    const version = document.hidden ? document.body.dataset.version : await fetched("/version", options);
    document.getElementById("log-down").hidden = version !== "down";
    if (version !== "down" && version !== document.body.dataset.version && !sending) {
      const page = parsed(await fetched(location.href));
      if (!sending) {
        await update(page.getElementById("live"));
        document.title = page.title;
        document.body.dataset.version = page.body.dataset.version;
      }
    }
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  }
  setTimeout(keepUp, Math.max(EVERY_MS, 2 * (performance.now() - began))); // A large batch must not hog the console.
}

// Sent from here, so that a failure leaves the note and the ticks where they are.
async function send(form, button) {
  const failed = document.getElementById("failed");
  const body = new URLSearchParams(new FormData(form, button));
  const address = button?.getAttribute("formaction") ?? form.action;
  sending = failed.hidden = true;
  form.ariaBusy = "true";
  try {
    const reply = await fetch(address, { method: "POST", body, headers: { "Handfast-Click": "1" } });
    if (reply.ok) return location.assign(reply.headers.get("Handfast-Next") ?? reply.url);
    const said = await reply.text();
    failed.textContent = parsed(said).querySelector("#live [role=alert]")?.textContent ?? said;
  } catch {
    failed.textContent = "The console did not answer, so this may or may not have been recorded. It is safe to try again.";
  }
  sending = failed.hidden = false;
  form.ariaBusy = null;
}

function tickAll(form) {
  const boxes = [...form.querySelectorAll("input[type=checkbox]:enabled")];
  const tick = !boxes.every((box) => box.checked);
  for (const box of boxes) box.checked = tick;
}

document.documentElement.classList.add("scripted");
document.addEventListener("input", () => (typed = true));
addEventListener("pageshow", (event) => event.persisted && location.reload());
document.addEventListener("submit", (event) => {
  const { target: form } = event;
  if (!live.contains(form) || form.method !== "post" || form.enctype.startsWith("multipart")) return;
  event.preventDefault();
  if (!sending) send(form, event.submitter);
});
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.mostBytes) return;
  const most = Number(target.dataset.mostBytes);
  target.setCustomValidity(target.files[0]?.size > most ? `A worklist has at most ${most >> 20} MiB. Split the file.` : "");
  target.reportValidity();
});
document.addEventListener("click", (event) => {
  const { target } = event;
  // The second half of a double click may land on the page that the first half led to.
  if (target.matches("button:not([type=button])") && event.detail > 1) event.preventDefault();
  if (target.matches("[data-tick-all]")) tickAll(target.form);
  if (target.id === "catch-up") catchUp();
});
setTimeout(keepUp, EVERY_MS);
