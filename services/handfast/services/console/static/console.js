// Keeps a page up to date. Every page works without this.
"use strict";

const EVERY_MS = 1000;
const refresh = { headers: { "Handfast-Refresh": "1" } };

// Change only what differs, so that ticks, typed notes, open panels and the focus stay where they are.
// An element is only ever reused for one with the same id: a tick cannot pass to another save.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let here = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id && [...old.children].find((other) => other.id === child.id);
    while (twin && here && here !== twin) {
      const next = here.nextSibling;
      here.remove();
      here = next;
    }
    if (!here || (here.id || "") !== (child.id || "")) {
      old.insertBefore(child, here);
    } else {
      const next = here.nextSibling;
      morph(here, child);
      here = next;
    }
  }
  while (here) {
    const next = here.nextSibling;
    here.remove();
    here = next;
  }
}

async function fetched(address) {
  const reply = await fetch(address, refresh);
  if (reply.status === 401) location.reload(); // Signed out: the values must leave the screen.
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.text();
}

async function keepUp() {
  try {
    if (!document.hidden && (await fetched("/version")) !== document.body.dataset.version) {
      const page = new DOMParser().parseFromString(await fetched(location.href), "text/html");
      morph(document.getElementById("live"), page.getElementById("live"));
      document.title = page.title;
      document.body.dataset.version = page.body.dataset.version;
    }
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  }
  setTimeout(keepUp, EVERY_MS);
}

document.documentElement.classList.add("scripted");
document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-tick-all]")) return;
  const boxes = [...target.form.querySelectorAll("input[type=checkbox]")];
  const tick = !boxes.every((box) => box.checked);
  for (const box of boxes) box.checked = tick;
});
setTimeout(keepUp, EVERY_MS);
