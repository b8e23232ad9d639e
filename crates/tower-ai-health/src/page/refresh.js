// Swaps in fresh figures. Unlike a reload, this keeps the chosen range and outlives a restart.

/** @returns {Promise<void>} */
async function refresh() {
  const response = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(5000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const parts = fresh.querySelectorAll("[data-live]");
  if (parts.length === 0) throw new Error(`no status page, but a ${response.status}`);
  document.title = fresh.title;
  for (const part of parts) document.getElementById(part.id)?.replaceWith(part);
}

/** @param {boolean} offline */
function showOffline(offline) {
  document.getElementById("offline")?.toggleAttribute("hidden", !offline);
}

/** @returns {Promise<void>} */
async function tick() {
  // Someone who has selected an error is about to copy it.
  if (!document.hidden && getSelection()?.type !== "Range") {
    await refresh().then(() => showOffline(false), () => showOffline(true));
  }
  setTimeout(tick, 1000);
}

setTimeout(tick, 1000);
