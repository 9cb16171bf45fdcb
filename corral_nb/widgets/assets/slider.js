// <cn-ladder> is the heat map and its slider. It strikes text out by itself, so that it never waits for the kernel.
//
//   data-stops     JSON: each stop's place on the track, the units that it cuts, and its tokens
//   data-known     JSON: the choice as Python last heard it, with its exact tokens
//   data-sends     the field whose action tells Python of a choice
//   data-unit      a row, with data-tokens
//   data-stop      what shows only while the text is that stop's, or "none" of them
//   data-shows     an element whose text is one of the figures in `figures`
//   data-needs     what Python wrote for the choice's "text" or its "unit". It is inert until Python has caught up
//   data-does      a button that calls the method of that name

if (!customElements.get("cn-ladder")) {
  const ROW_KEYS = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
  const STOP_KEYS = { ArrowLeft: -1, ArrowRight: 1 };
  const clamp = (value, most) => Math.min(Math.max(value, 0), most);
  const grouped = (number) => number.toLocaleString("en");
  const areSame = (one, other) => one.size === other.size && [...one].every((unit) => other.has(unit));

  class Ladder extends HTMLElement {
    #own = null; // A choice that Python has yet to confirm.
    #redrawn = new MutationObserver(() => this.show());

    constructor() {
      super();
      for (const type of ["click", "input", "change", "keydown", "pointerdown", "pointermove"]) {
        this.addEventListener(type, (event) => this[`on_${type}`](event));
      }
    }

    connectedCallback() {
      this.#redrawn.observe(this, { subtree: true, childList: true, attributes: true, characterData: true });
      this.show();
    }

    disconnectedCallback() {
      this.#redrawn.disconnect();
    }

    get choice() {
      return this.#own ?? this.known;
    }

    all(selector) {
      return [...this.querySelectorAll(selector)];
    }

    struckBy({ position, byHand }) {
      const struck = new Set(this.stops[position].cut);
      for (const [unit, isStruck] of Object.entries(byHand)) struck[isStruck ? "add" : "delete"](Number(unit));
      return struck;
    }

    choose(changes) {
      this.#own = { ...this.choice, ...changes, message: String(Math.random()) };
      this.show();
      const field = this.querySelector("[data-sends]");
      field.value = JSON.stringify(this.#own);
      field.dispatchEvent(new Event("change", { bubbles: true }));
    }

    slideTo(position) {
      position = clamp(position, this.stops.length - 1);
      if (position !== this.choice.position) this.choose({ position });
    }

    toggle(unit) {
      const byHand = { ...this.choice.byHand, [unit]: !this.struckBy(this.choice).has(unit) };
      if (byHand[unit] === this.stops[this.choice.position].cut.includes(unit)) delete byHand[unit];
      this.choose({ byHand, selected: unit });
    }

    show() {
      this.stops = JSON.parse(this.dataset.stops);
      this.known = JSON.parse(this.dataset.known);
      if (this.#own?.message === this.known.message) this.#own = null;
      const { position, byHand, selected } = this.choice;
      const struck = this.struckBy(this.choice);
      const stop = this.stops.findIndex(({ cut }) => areSame(new Set(cut), struck));
      const isKnown = areSame(struck, this.struckBy(this.known));
      const figures = this.figures(struck, stop, isKnown);
      this.showRows(struck, byHand, selected);
      for (const part of this.all("[data-shows]")) {
        const text = figures[part.dataset.shows];
        if (part.textContent !== text) part.textContent = text;
      }
      for (const part of this.all("[data-stop]")) part.hidden = part.dataset.stop !== (stop < 0 ? "none" : `${stop}`);
      for (const part of this.all("[data-needs]")) {
        part.inert = part.dataset.needs === "text" ? !isKnown : selected !== this.known.selected;
      }
      for (const part of this.all("[data-does='undo']")) part.hidden = !Object.keys(byHand).length;
      this.querySelector(".cn-plot").style.setProperty("--x", `${this.stops[position].x}%`);
      const range = this.querySelector("[type='range']");
      range.value = position;
      range.ariaValueText = `${figures.tokens} tokens, ${figures.struck} struck out`;
      this.#redrawn.takeRecords();
    }

    /** Between the stops, tokens are a sum over sentences until Python has counted them. */
    figures(struck, stop, isKnown) {
      const near = this.stops[this.choice.position];
      const [cut, whole] = [new Set(near.cut), this.stops.at(-1).tokens];
      let tokens = near.tokens;
      for (const { dataset } of this.all("[data-unit]")) {
        tokens += Number(dataset.tokens) * (cut.has(Number(dataset.unit)) - struck.has(Number(dataset.unit)));
      }
      tokens = stop >= 0 ? this.stops[stop].tokens : isKnown ? this.known.tokens : tokens;
      return {
        tokens: `${stop >= 0 || isKnown ? "" : "≈"}${grouped(tokens)}`,
        saved: tokens < whole ? `−${Math.round(100 * (1 - tokens / whole)) || "<1"}%` : "",
        struck: grouped(struck.size),
        clicks: grouped(Object.keys(this.choice.byHand).length),
      };
    }

    showRows(struck, byHand, selected) {
      for (const row of this.all("[data-unit]")) {
        const unit = Number(row.dataset.unit);
        const state = { ariaChecked: !struck.has(unit), ariaCurrent: unit === selected };
        for (const [name, value] of Object.entries(state)) if (row[name] !== `${value}`) row[name] = value;
        row.classList.toggle("cn-by-hand", unit in byHand);
        if (unit === selected) row.closest("[role='listbox']").setAttribute("aria-activedescendant", row.id);
      }
    }

    /** Scroll the list, and never the notebook around it. */
    select(row, { toTop = false } = {}) {
      const list = row.closest("[role='listbox']");
      const [box, place] = [list, toTop ? row.parentNode : row].map((part) => part.getBoundingClientRect());
      const top = box.top + (toTop ? 0 : 2 * row.parentNode.firstElementChild.offsetHeight);
      if (toTop || place.top < top) list.scrollTop += place.top - top;
      else if (place.bottom > box.bottom) list.scrollTop += place.bottom - box.bottom + 4;
      this.choose({ selected: Number(row.dataset.unit) });
    }

    undo() {
      this.choose({ byHand: {} });
      this.querySelector("[type='range']").focus({ preventScroll: true });
    }

    toTested(button) {
      this.choose({ position: Number(button.value), byHand: {} });
      this.querySelector("[type='range']").focus({ preventScroll: true });
    }

    download(button) {
      const file = new Blob([this.querySelector("[data-taken]").textContent], { type: "text/plain" });
      const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: button.value });
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    }

    /** Without https there is no clipboard to write to. The text is then left selected, for Ctrl+C. */
    async copy(button) {
      const text = this.querySelector("[data-taken]");
      getSelection().selectAllChildren(text);
      await navigator.clipboard?.writeText(text.textContent);
      button.textContent = navigator.clipboard ? "Copied" : "Press Ctrl+C";
    }

    on_click({ target }) {
      const [button, row] = [target.closest("[data-does]"), target.closest("[data-unit]")];
      if (button) this[button.dataset.does](button);
      else if (row && target.closest(".cn-heat-text") && !this.isSelecting(row)) this.toggle(Number(row.dataset.unit));
      else if (row) this.choose({ selected: Number(row.dataset.unit) });
    }

    isSelecting(row) {
      return !getSelection().isCollapsed && row.contains(getSelection().anchorNode);
    }

    on_input({ target }) {
      if (target.type === "range") this.slideTo(Number(target.value));
    }

    on_change({ target }) {
      if (target.nodeName === "SELECT") this.select(this.querySelector(`[data-unit='${target.value}']`), { toTop: true });
    }

    on_keydown(event) {
      const { key, target } = event;
      if (target.role !== "listbox" || event.ctrlKey || event.metaKey || event.altKey) return;
      const rows = this.all("[data-unit]");
      const here = rows.findIndex((row) => Number(row.dataset.unit) === this.choice.selected);
      if (key in ROW_KEYS) this.select(rows[clamp(here + ROW_KEYS[key], rows.length - 1)]);
      else if (key in STOP_KEYS) this.slideTo(this.choice.position + STOP_KEYS[key]);
      else if (key === " " || key === "Enter") this.toggle(this.choice.selected);
      else return;
      event.preventDefault();
    }

    on_pointerdown(event) {
      const plot = event.target.closest(".cn-plot");
      if (!plot || event.button || event.target.closest("button")) return;
      event.preventDefault();
      plot.setPointerCapture(event.pointerId);
      this.querySelector("[type='range']").focus({ preventScroll: true, focusVisible: false });
      this.dragTo(event, plot);
    }

    on_pointermove(event) {
      if (event.target.matches(".cn-plot") && event.target.hasPointerCapture(event.pointerId)) this.dragTo(event, event.target);
    }

    dragTo({ clientX }, plot) {
      const track = plot.querySelector(".cn-track").getBoundingClientRect();
      const distances = this.stops.map(({ x }) => Math.abs(track.left + (track.width * x) / 100 - clientX));
      this.slideTo(distances.indexOf(Math.min(...distances)));
    }
  }
  customElements.define("cn-ladder", Ladder);
}
