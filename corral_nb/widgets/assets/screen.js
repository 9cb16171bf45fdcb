// Shows the HTML that Python wrote, and tells Python what was done to it. The templates ask for behaviour by attribute:
//
//   data-action    a button, field or form that calls this action of its view, with data-values (JSON) and its own value
//   data-typing    a field that calls it while one types
//   data-choice    a slider or tab that sets the screen's choice; what has data-at shows only at that choice
//   data-rows      a grid that holds only the rows near its scroll position, from data-first to before data-last
//   data-reveal    what to scroll into view, in its data-scrolls box
//   data-key       an element that is made anew when this changes
//   data-leads-to  a button that hands the focus to what this selector finds, once its action is done
//   data-poll      an element whose action is called every few seconds

const TYPING_DELAY_MS = 200;
const PATIENCE_MS = 2000;
const POLL_MS = 3000;
const NO_ANSWER = "Waiting for the kernel. If it has restarted, run the cells above, then this one.";
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const GRID_KEYS = { ...ARROWS, PageUp: [-10, 0], PageDown: [10, 0], Home: [-1e9, 0], End: [1e9, 0] };

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Make `old`'s children like `fresh`'s, in place, so that focus, typed text, open folds and scrolling are kept. */
function morphChildren(old, fresh, isAhead) {
  const wanted = [...fresh.childNodes];
  const unused = new Map();
  for (const child of old.childNodes) {
    if (!unused.has(keyOf(child))) unused.set(keyOf(child), []);
    unused.get(keyOf(child)).push(child);
  }
  const matches = wanted.map((node) => unused.get(keyOf(node))?.shift());
  for (const child of [...unused.values()].flat()) child.remove();
  let next = old.firstChild;
  wanted.forEach((node, index) => {
    const match = matches[index];
    // An element that is moved loses its focus, its undo history and its scrolling. So text is moved around it,
    // and anything is moved around the focus.
    const stays = (passed) => match?.contains(document.activeElement) || (match instanceof Element && !(passed instanceof Element));
    while (next && next !== match && stays(next)) next = next.nextSibling;
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
    if (match) morph(match, node, isAhead);
  });
}

/** `isAhead` tells a field that holds text which the kernel has yet to see. */
function morph(old, fresh, isAhead) {
  if (old.isEqualNode(fresh) && !old.querySelector?.("select")) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  const value = fresh.value;
  const hasNewText = old.defaultValue !== fresh.defaultValue && old !== document.activeElement && !isAhead(old);
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh, isAhead);
  if (hasNewText || old.nodeName === "SELECT") old.value = value;
}

/** Scroll a box, and never the notebook around it. */
function reveal(box) {
  const target = box.querySelector("[data-reveal]");
  if (!target) return;
  const [outer, inner] = [box, target].map((element) => element.getBoundingClientRect());
  const top = outer.top + (box.querySelector("thead")?.offsetHeight ?? 0);
  if (inner.top < top || inner.bottom > outer.bottom) box.scrollTop += inner.top - top - outer.height / 3;
  if (inner.left < outer.left || inner.right > outer.right) box.scrollLeft += inner.left - outer.left - outer.width / 2;
}

/** Measuring a line lays out its chunk. Done in advance for each level, it keeps the slider's first pass quick. */
async function layOutAhead(page) {
  for (const docs of page.querySelectorAll("[data-at] > .cn-docs")) {
    await new Promise((resolve) => setTimeout(resolve)); // Keys and clicks come first.
    const shown = docs.querySelector("[data-reveal]")?.parentNode ?? docs.firstElementChild;
    for (const chunk of [shown?.previousElementSibling, shown, shown?.nextElementSibling]) {
      chunk?.firstElementChild.getBoundingClientRect();
    }
  }
}

/** Write a view's still copy into the notebook, in JupyterLab. The kernel's own update misses a reloaded page. */
function saveStill(model, data) {
  for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const html = String(outputs.get(index).data["text/html"]);
      if (html.includes(`cn-still-${model.get("name")}`) && html !== data["text/html"]) {
        outputs.set(index, { output_type: "display_data", data, metadata: {} });
      }
    }
  }
}

function render({ model, el }) {
  const page = document.createElement("div");
  const trouble = document.createElement("p");
  const hideStill = document.createElement("style");
  Object.assign(trouble, { className: "cn-trouble", role: "status" });
  const still = `.cn-still-${model.get("name")}`;
  // In JupyterLab, a copy of the notebook may be open on the same page, and needs its still copy.
  const belowThisView = `.jp-OutputArea-child:has(.cn-screen) ~ .jp-OutputArea-child:has(${still})`;
  hideStill.textContent = `${belowThisView}, ${still}:not(.jp-OutputArea *) { display: none !important; }`;
  el.classList.add("cn-screen", "mathjax_ignore", "tex2jax_ignore");
  page.tabIndex = -1; // A click beside a control must not hand the keyboard to the notebook.
  el.append(page, trouble, hideStill);

  const unanswered = []; // The control behind each action that was sent, in order.
  let patience, typing, typed;
  const revealed = new WeakMap();

  function send(control, action, ...values) {
    if (typed) sendTyped(); // What was typed comes before the click that followed it.
    if (unanswered.push(control) === 1) patience = setTimeout(() => (trouble.textContent = NO_ANSWER), PATIENCE_MS);
    // While the kernel is busy, changes of the choice are held back and this message overtakes them.
    model.send({ action, values, choice: model.get("choice") });
  }

  function answered(fault) {
    const control = unanswered.shift();
    if (control === document.activeElement && control.dataset.leadsTo) page.querySelector(control.dataset.leadsTo)?.focus();
    trouble.textContent = fault;
    clearTimeout(patience);
    if (!unanswered.length) page.querySelectorAll("[data-rows]").forEach(fetchRows);
  }

  function act(control, ...more) {
    send(control, control.dataset.action, ...JSON.parse(control.dataset.values ?? "[]"), ...more);
  }

  function sendTyped() {
    const field = typed;
    typed = null;
    clearTimeout(typing);
    act(field, field.value);
  }

  function fetchRows(grid) {
    if (unanswered.length || !grid.clientHeight) return;
    const { rows, first, last } = grid.dataset;
    const height = grid.querySelector("tr[aria-rowindex]")?.offsetHeight;
    if (!height) return;
    const top = Math.floor(grid.scrollTop / height);
    const bottom = Math.min(Number(rows), top + Math.ceil(grid.clientHeight / height));
    if (top < Number(first) || bottom > Number(last)) send(grid, "scroll", top);
  }

  /** A box scrolls when what its data-scrolls names has changed, so that a run's updates leave the reader in place. */
  function revealChanges() {
    for (const box of page.querySelectorAll("[data-scrolls]")) {
      const state = `${model.get("choice")} ${box.dataset.scrolls}`;
      const isShown = box.checkVisibility();
      if (isShown && revealed.get(box) !== state) reveal(box);
      revealed.set(box, isShown ? state : null);
    }
  }

  function showChoice() {
    const choice = model.get("choice");
    el.dataset.chosen = choice;
    for (const control of page.querySelectorAll("[data-choice]")) {
      if (control.type === "range") {
        control.value = choice;
        control.previousElementSibling.style.setProperty("--chosen", choice);
        control.ariaValueText = control.dataset.choice.split(" ")[choice];
      } else {
        control.ariaSelected = Number(control.dataset.choice) === choice;
      }
    }
    revealChanges();
  }

  function choose(choice) {
    model.set("choice", Number(choice));
    model.save_changes();
  }

  function draw() {
    const fresh = document.createElement("template");
    const hadFocus = page.contains(document.activeElement);
    clearTimeout(patience); // The kernel is at work.
    fresh.innerHTML = model.get("html");
    morphChildren(page, fresh.content, (field) => field === typed || unanswered.includes(field));
    // The control that was used may be gone. The keyboard must not fall back to the notebook.
    if (hadFocus && !page.contains(document.activeElement)) {
      (page.querySelector("[data-home]") ?? page).focus({ preventScroll: true });
    }
    showChoice();
  }

  page.addEventListener("click", (event) => {
    const control = event.target.closest("button, td[data-action]");
    // A button does its work once, however impatient the hand: the second click of "Run" would land on "Stop".
    if (control?.matches(".cn-button") && (event.detail > 1 || unanswered.includes(control))) event.preventDefault();
    else if (control?.dataset.choice) choose(control.dataset.choice);
    else if (control?.nodeName === "TD") act(control, event.shiftKey);
    else if (control?.dataset.action) act(control);
  });
  page.addEventListener("input", ({ target }) => {
    if (target.dataset.choice) choose(target.value);
    if ("typing" in target.dataset) {
      if (typed && typed !== target) sendTyped();
      clearTimeout(typing);
      typed = target;
      typing = setTimeout(sendTyped, TYPING_DELAY_MS);
    }
  });
  page.addEventListener("change", ({ target }) => {
    if (target.dataset.action && !("typing" in target.dataset)) act(target, target.value);
  });
  page.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!unanswered.includes(event.target)) act(event.target, ...new FormData(event.target).values());
  });
  page.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const isShortcut = event.ctrlKey || event.metaKey;
    if (key === "Escape") return el.closest(".jp-Cell")?.focus({ preventScroll: true });
    if (isShortcut && key === "s") return;
    event.stopPropagation(); // Or "dd" would delete the cell, and Ctrl+Z its code.
    if (isShortcut) return;
    if (target.dataset.rows && key in GRID_KEYS) {
      send(target, "move", ...GRID_KEYS[key]);
    } else if (target.role === "tab" && ARROWS[key]?.[1]) {
      const tabs = [...target.parentNode.children];
      const tab = tabs.at((tabs.indexOf(target) + ARROWS[key][1]) % tabs.length);
      tab.focus();
      tab.click();
    } else {
      return;
    }
    event.preventDefault();
  });
  // The browser has one history for the whole page. Past what was typed here, it would undo the cell's code.
  function keepUndoHere(event) {
    if (event.inputType.startsWith("history") && page.contains(document.activeElement) && !page.contains(event.target)) {
      event.preventDefault();
      event.stopPropagation();
    }
  }
  document.addEventListener("beforeinput", keepUndoHere, { capture: true });
  page.addEventListener("scroll", ({ target }) => target.dataset.rows && fetchRows(target), { capture: true });

  const poll = setInterval(() => {
    const control = page.querySelector("[data-poll]");
    if (control && !unanswered.length && page.clientHeight) act(control);
  }, POLL_MS);
  // Nothing can scroll, or be laid out, in a tab that is hidden.
  const whenShown = new ResizeObserver(() => {
    revealChanges();
    layOutAhead(page);
  });
  whenShown.observe(page);
  model.on("msg:custom", ({ still, fault }) => (still ? saveStill(model, still) : answered(fault)));
  model.on("change:html", draw);
  model.on("change:choice", showChoice);
  draw();
  return () => {
    clearInterval(poll);
    whenShown.disconnect();
    document.removeEventListener("beforeinput", keepUndoHere, { capture: true });
  };
}

export default { render };
