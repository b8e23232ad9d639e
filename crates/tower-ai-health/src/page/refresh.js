// Fetches the page again each second, and changes only what differs. Unlike a reload, that keeps
// the chosen range, a selection and a drag, and it outlives a restart of the server.

let freshTitle = document.title;
let freshAt = Date.now();

/** @type {Map<string, Element>} The cards and incidents, which may go from one section to another. */
let movers = new Map();

/**
 * What tells a node from its siblings, so that it is kept while they come and go.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  return node instanceof Element ? `${node.nodeName} ${node.id} ${node.getAttribute("data-key")}` : "text";
}

/**
 * Makes `old` the same as `fresh`.
 * @param {Node} old
 * @param {Node} fresh
 * @returns {void}
 */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Someone who has selected an error is about to copy it. All around it goes on changing.
  const selection = getSelection();
  if (old.matches("samp") && selection?.type === "Range" && old.contains(selection.anchorNode)) return;
  // Nor does the list of requests move on under someone who is reading one.
  if (old.matches("#listed:has([open])")) return;

  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const spare = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const at = spare.findIndex((node) => keyOf(node) === keyOf(child));
    if (at >= 0) return patched(spare.splice(at, 1)[0], child);
    const moved = movers.get(keyOf(child));
    if (moved) return patched(moved, child);
    // A new section may hold one that has moved.
    return child instanceof Element && child.querySelector("[data-moves]") ? patched(child.cloneNode(), child) : child;
  });
  for (const node of spare) if (node.parentNode === old) node.remove();
  children.forEach((child, at) => {
    if (old.childNodes[at] !== child) old.insertBefore(child, old.childNodes[at] ?? null);
  });
}

/**
 * @param {Node} old
 * @param {Node} fresh
 * @returns {Node} `old`, made the same as `fresh`.
 */
function patched(old, fresh) {
  patch(old, fresh);
  return old;
}

/**
 * Runs `change`, and then puts back the selection and the reader's place, which a moved node loses.
 * @param {() => void} change
 * @returns {void}
 */
function keepingPlace(change) {
  const selection = getSelection();
  const { anchorNode, anchorOffset = 0, focusNode, focusOffset = 0, type } = selection ?? {};
  const top = scrollY;
  const marks = [...document.querySelectorAll("[data-moves], .box")]
    .map((node) => ({ node, parent: node.parentNode, box: node.getBoundingClientRect() }))
    .filter(({ box }) => top > 0 && box.bottom > 0 && box.top < innerHeight);
  movers = new Map([...document.querySelectorAll("[data-moves]")].map((node) => [keyOf(node), node]));
  change();
  // The first thing in view stays where it is, unless it has gone elsewhere.
  const [first] = marks;
  const hasStayed = first?.node.isConnected && first.node.parentNode === first.parent;
  const wanted = hasStayed ? scrollY + first.node.getBoundingClientRect().top - first.box.top : top;
  if (Math.abs(wanted - scrollY) >= 1) scrollTo(scrollX, wanted);
  if (type === "Range" && selection?.anchorNode !== anchorNode && anchorNode?.isConnected && focusNode?.isConnected) {
    selection?.setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
  }
}

/** @returns {Promise<string | null>} Why there are no fresh figures, if there are none. */
async function refresh() {
  // `fetch` refuses an address that holds a password.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(4000) });
  if (response.status === 401 || response.status === 403) {
    return `The server refused this page's credentials (${response.status}). Reload to sign in.`;
  }
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const parts = fresh.querySelectorAll("[data-live]");
  if (parts.length === 0) return `The server answered ${response.status} with no status page.`;
  [freshTitle, freshAt] = [fresh.title, Date.now()];
  keepingPlace(() => {
    for (const part of parts) {
      const old = document.getElementById(part.id);
      if (old) patch(old, part);
    }
  });
  return null;
}

/** @returns {Promise<void>} */
async function tick() {
  const problem = await refresh().catch(() => "The server is not answering.");
  const seconds = Math.round((Date.now() - freshAt) / 1000);
  const age = seconds < 100 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const notice = document.getElementById("offline");
  if (notice) {
    notice.hidden = problem === null;
    notice.textContent = problem && `Stale: these figures are ${age} old. ${problem}`;
  }
  document.title = problem === null ? freshTitle : `Stale (${age}): ${freshTitle}`;
  // A hidden tab still shows its title.
  setTimeout(tick, document.hidden ? 5000 : 1000);
}

// The range is kept in the address, so that a reload or a link shows the same.
for (const range of document.querySelectorAll("nav input")) {
  const mark = `#range=${range.id}`;
  if (range instanceof HTMLInputElement && location.hash === mark) range.checked = true;
  range.addEventListener("change", () => history.replaceState(null, "", mark));
}

setTimeout(tick, 1000);
