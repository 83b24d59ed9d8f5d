// The page can be read without this script. It adds copying, enlarging and printing.

/** Return the text of the file that a link holds as a data URL. */
function textOf(link) {
  const bytes = Uint8Array.from(atob(link.href.split(",")[1]), (byte) => byte.charCodeAt(0));
  return new TextDecoder().decode(bytes);
}

/** Copy text and return whether that worked. Frames and plain HTTP lack `navigator.clipboard`. */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const area = Object.assign(document.createElement("textarea"), { value: text });
    area.style.position = "fixed";
    area.style.top = "0";
    document.body.append(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    return copied;
  }
}

for (const button of document.querySelectorAll("[data-copy]")) {
  const label = button.textContent;
  const link = button.parentElement.querySelector(`a[download$="${button.dataset.copy}"]`);
  button.addEventListener("click", async () => {
    button.textContent = (await copy(textOf(link))) ? "Copied" : "Cannot copy: use Download";
    setTimeout(() => (button.textContent = label), 2000);
  });
}

const dialog = document.getElementById("enlarged");
dialog.addEventListener("click", () => dialog.close());
for (const button of document.querySelectorAll(".enlarge")) {
  button.addEventListener("click", () => {
    dialog.querySelector("img")?.remove();
    dialog.append(button.querySelector("img").cloneNode());
    dialog.classList.toggle("wide", Boolean(button.closest(".wide")));
    dialog.showModal();
  });
}

// A link to a folded part opens it.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", () => {
    const target = document.getElementById(link.getAttribute("href").slice(1));
    if (target.tagName === "DETAILS") target.open = true;
  });
}

for (const button of document.querySelectorAll("[data-print]")) {
  button.addEventListener("click", () => {
    button.closest("figure").classList.add("alone");
    window.print();
  });
}

// On paper nothing can be unfolded, so everything is printed.
let folded = [];
window.addEventListener("beforeprint", () => {
  folded = document.querySelectorAll("details:not([open])");
  for (const part of folded) part.open = true;
});
window.addEventListener("afterprint", () => {
  for (const part of folded) part.open = false;
  document.querySelector(".alone")?.classList.remove("alone");
});
