// Keeps a page current without a reload, which would reset the focus, the
// scroll position and what was typed. Every page also works without it.
"use strict";

// update makes a node like its fresh copy, and touches only what differs.
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!alike(node, fresh)) return node.replaceWith(fresh);
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...node.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, fresh);
}

function updateChildren(node, fresh) {
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...node.childNodes]) {
    if (keyOf(child) && !keys.has(keyOf(child))) child.remove();
  }
  let at = node.firstChild;
  for (const child of wanted) {
    // Moving a node would take the focus from it, so those before it go instead.
    const kept = keyOf(child) && [...node.children].find((c) => keyOf(c) === keyOf(child));
    while (kept && at && at !== kept) {
      at = at.nextSibling;
      (at ? at.previousSibling : node.lastChild).remove();
    }
    if (at && alike(at, child)) {
      const next = at.nextSibling;
      update(at, child);
      at = next;
    } else {
      node.insertBefore(child, at);
    }
  }
  while (at) {
    const next = at.nextSibling;
    at.remove();
    at = next;
  }
}

// A data-key keeps a form from turning into another one under the operator's hand.
const keyOf = (node) => node.dataset?.key;
const alike = (a, b) => a.nodeName === b.nodeName && keyOf(a) === keyOf(b);

async function refresh() {
  const live = document.getElementById("live");
  if (!document.hidden) {
    let current = false;
    try {
      const response = await fetch(location.origin + location.pathname + location.search, {
        headers: { "X-Refresh": "1" },
        signal: AbortSignal.timeout(15000),
      });
      if (response.ok) {
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        update(live, page.getElementById("live"));
        current = true;
      }
    } catch {
      // The banner below says so, and the next round tries again.
    }
    document.getElementById("stale").hidden = current;
  }
  schedule();
}

function schedule() {
  const seconds = Number(document.getElementById("live").dataset.refresh);
  if (seconds > 0) setTimeout(refresh, seconds * 1000);
}

schedule();
