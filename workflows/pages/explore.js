// Shows the view that the address names, and handles the search field and the keys.

import { returnTo, showGallery } from "./explore_gallery.js";
import { $, TYPING_PAUSE, address } from "./explore_parts.js";
import { showImage, showNeighbours } from "./explore_viewer.js";

// What each key goes to: in the gallery, and with an image open.
const KEYS = {
  "/": ["text", "classes"],
  Escape: ["all", "back"],
  ArrowLeft: ["previous-page", "previous-image"],
  ArrowRight: ["next-page", "next-image"],
};

let opened = null; // the image on show
let searched = ""; // the text on show
let typing = null;

function show() {
  clearTimeout(typing);
  const { image, hit, ...gallery } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const left = opened;
  opened = image === undefined ? null : { image, hit };
  [$("gallery").hidden, $("viewer").hidden] = [Boolean(opened), !opened];
  searched = gallery.text ?? "";
  if ($("text").value.trim() !== searched) $("text").value = searched;
  showGallery(gallery, () => (opened ? showNeighbours() : scrollTo(0, 0)));
  if (opened) showImage(gallery, opened);
  if (opened && !left) $("key").focus();
  if (left && !opened && document.activeElement !== $("text")) returnTo(left);
}

function search() {
  const text = $("text").value.trim() || null;
  // A search that is still being typed takes one step of the browser's history.
  history[searched && !opened ? "replaceState" : "pushState"](null, "", address({ text }));
  show();
}

$("text").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(search, 2 * TYPING_PAUSE);
};
$("search").onsubmit = (event) => {
  event.preventDefault();
  if (searched || opened || $("text").value.trim()) search();
  else $("gallery-problem").textContent = "Type what to search for, such as red kite.";
};

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.isComposing) return;
  if (event.target.matches("input, textarea")) {
    if (event.key === "Escape" && opened && event.target !== $("text")) $("key").focus();
    return;
  }
  const target = $(KEYS[event.key]?.[opened ? 1 : 0]);
  if (!target?.checkVisibility()) return;
  event.preventDefault();
  if (event.key === "/") target.focus();
  else target.click();
});
addEventListener("hashchange", show);
show();
