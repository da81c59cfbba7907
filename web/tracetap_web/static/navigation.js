// Moves between pages without reloading the scripts. The server makes every page, and the URL holds its state.
import { iso } from "./format.js";

const LIVE_INTERVAL_MS = 2000;
const UNREACHABLE = "The server does not answer. Start tracetap ui again, then reload this page.";
let pending = new AbortController(); // the page that is on its way
let shown = new AbortController(); // the panels and listeners of the page that is shown
let liveTimer;
let mount = () => {};

/** The server answers 202 with a progress bar until the page is ready. */
async function fetchHtml(url, signal, show) {
  for (;;) {
    const response = await fetch(url, { signal });
    if (response.status === 401) return location.assign(url.toString().includes("/part/") ? location.href : url);
    const html = new DOMParser().parseFromString(await response.text(), "text/html");
    signal.throwIfAborted();
    show(html, response.status === 202);
    if (response.status !== 202) return;
  }
}

/** Fill an element with the panel at its `data-load` address. */
export async function loadPanel(panel, url = panel.dataset.load) {
  panel.dataset.load = url;
  panel.loading?.abort();
  panel.loading = new AbortController();
  panel.ariaBusy = "true";
  try {
    await fetchHtml(url, AbortSignal.any([shown.signal, panel.loading.signal]), (html) =>
      panel.replaceChildren(...html.body.childNodes),
    );
  } catch (error) {
    if (error.name === "AbortError") return;
    panel.textContent = UNREACHABLE;
  }
  panel.ariaBusy = null;
}

function start() {
  for (const panel of document.querySelectorAll("[data-load]")) {
    if (!panel.closest("details:not([open]), [hidden]")) loadPanel(panel);
  }
  mount(shown.signal);
  if (new URL(location).searchParams.has("live")) liveTimer = setTimeout(refresh, LIVE_INTERVAL_MS);
}

function refresh() {
  const isInUse = document.querySelector(".menu[open], canvas:active") || !getSelection().isCollapsed;
  const isTyping = document.activeElement.matches(".filters input, .filters select");
  if (document.hidden || isInUse || isTyping) liveTimer = setTimeout(refresh, LIVE_INTERVAL_MS);
  else show(location.href, { isQuiet: true });
}

function replacePage(html) {
  const focused = document.activeElement;
  const again = focused.id ? `#${CSS.escape(focused.id)}` : focused.matches("a") && `a[href="${CSS.escape(focused.getAttribute("href"))}"]`;
  // A panel shows its old content until the new one comes, so that the page does not jump.
  for (const panel of html.querySelectorAll("[data-load][id]")) {
    const old = document.getElementById(panel.id);
    if (old) panel.replaceChildren(...old.childNodes);
  }
  shown.abort();
  shown = new AbortController();
  document.title = html.title;
  const top = scrollY;
  document.getElementById("page").replaceWith(html.getElementById("page"));
  start();
  scrollTo(0, top);
  if (focused !== document.body) {
    ((again && document.querySelector(again)) || document.querySelector("main")).focus({ preventScroll: true });
  }
}

/** Drop the page that is on its way, since the user has moved on. */
export function cancel() {
  clearTimeout(liveTimer);
  pending.abort();
  document.documentElement.ariaBusy = null;
}

async function show(url, { isQuiet = false, top } = {}) {
  cancel();
  pending = new AbortController();
  if (!isQuiet) document.documentElement.ariaBusy = "true";
  try {
    await fetchHtml(url, pending.signal, (html, isProgress) => {
      if (!isProgress) replacePage(html);
      else if (!isQuiet) {
        document.querySelector("main").replaceChildren(...html.querySelector("main").childNodes);
      }
    });
    if (top !== undefined) scrollTo(0, top);
  } catch (error) {
    if (error.name === "AbortError") return;
    const note = Object.assign(document.createElement("p"), { className: "card note warning", role: "alert" });
    note.textContent = UNREACHABLE;
    document.querySelector("main").prepend(note);
  }
  document.documentElement.ariaBusy = null;
}

export function go(address) {
  const url = new URL(address, location);
  const top = url.pathname === location.pathname ? undefined : 0;
  history.replaceState({ top: scrollY }, "");
  if (url.href !== location.href) history.pushState(null, "", url);
  return show(url, { top });
}

/** Narrow every screen to a period, in Unix time. */
export function goToPeriod(since, until) {
  const url = new URL(location);
  url.searchParams.set("since", iso(since));
  url.searchParams.set("until", iso(Math.max(until, since + 0.001)));
  for (const name of ["live", "page"]) url.searchParams.delete(name);
  return go(url.href.replaceAll("%3A", ":"));
}

async function submit(form) {
  const url = new URL(form.action);
  url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
  const key = form.querySelector("#api-key")?.value;
  if (key) {
    const response = await fetch("/hash-key", { method: "POST", body: new URLSearchParams({ key }) });
    url.searchParams.set("key", (await response.json()).hash);
  }
  go(url);
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(except)) menu.open = false;
}

function onClick(event) {
  closeMenus(event.target);
  const link = event.target.closest("a[href^='/']:not([download])");
  if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
}

function onKey(event) {
  if (event.key === "Escape") closeMenus(null);
  if (event.target.matches("input, select") || event.metaKey || event.ctrlKey || event.altKey) return;
  const target = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.focus();
  else target.click();
}

/** `mountPage` runs for each page that is shown, with a signal that aborts when the page is left. */
export function startNavigation(mountPage) {
  mount = mountPage;
  history.scrollRestoration = "manual";
  addEventListener("popstate", (event) => show(location.href, { top: event.state?.top }));
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKey);
  document.addEventListener("change", (event) => event.target.matches("select") && submit(event.target.form));
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(event.target);
  });
  const loadOpened = ({ target }) => {
    const panel = target.open && target.querySelector(":scope > [data-load]");
    if (panel && !panel.loading) loadPanel(panel);
  };
  document.addEventListener("toggle", loadOpened, true);
  if (document.querySelector("main > [role=status] progress")) show(location.href);
  else start();
}
