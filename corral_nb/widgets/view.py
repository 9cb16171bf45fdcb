"""What the views share. Python writes a view's HTML; the browser shows it and sends back what was clicked."""

from __future__ import annotations

import threading
import time
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import DisplayHandle, display

from corral_nb.credentials import redact
from corral_nb.reporting.results import Results
from corral_nb.study.run import Run, after_every_run
from corral_nb.widgets.markup import ASSETS, render
from corral_nb.widgets.stamp import Stamp, stamp_of

STYLE = "\n".join(sheet.read_text(encoding="utf-8") for sheet in sorted(ASSETS.glob("*.css")))  # base.css is first.
STILL_DELAY_SECONDS = 0.3
_watching: weakref.WeakKeyDictionary[View, Hashable] = weakref.WeakKeyDictionary()  # Each one's study file.


class Screen(anywidget.AnyWidget):
    """`choice` is the slider's stop or the open tab. The browser switches it without waiting for the kernel."""

    _esm = "\n".join(script.read_text(encoding="utf-8") for script in sorted(ASSETS.glob("*.js")))
    _css = STYLE
    html = traitlets.Unicode().tag(sync=True)
    choice = traitlets.Int().tag(sync=True)
    name = traitlets.Unicode().tag(sync=True)


class View(ipywidgets.VBox):
    """A screen that is drawn again after each action, with any parts below it."""

    def __init__(self, actions: Mapping[str, Callable[..., None]], *parts: ipywidgets.Widget) -> None:
        self.screen = Screen(name=uuid.uuid4().hex)
        self.error = ""  # Of the latest action.
        self._actions = actions
        self.lock = threading.RLock()  # A run draws from its own thread.
        self._parent: View | None = None
        self._stills: list[DisplayHandle] = []
        self._still_timer: threading.Timer | None = None
        self._opened = time.time()
        self._stamped: tuple[Results, Stamp | None] | None = None
        super().__init__([self.screen, *parts])
        self.add_class("cn-view")
        self.screen.on_msg(self._receive)
        self.screen.observe(self._update_stills_soon, ["html", "choice"])

    @traitlets.observe("children")
    def _adopt_parts(self, _change: Any) -> None:
        for part in self.children:
            if isinstance(part, View):
                part._parent = self

    def html(self) -> str:
        raise NotImplementedError

    def still_html(self) -> str:
        """The view without its controls, as plain HTML. assets/still/parts.html says what it may hold."""
        raise NotImplementedError

    def still(self) -> str:
        """`still_html`, taken between two changes."""
        with self.lock:
            return self.still_html()

    def static_html(self) -> str:
        """What stands in for the view where widgets do not run."""
        return render("still/frame", name=self.screen.name, body=self.still())

    def stamp(self, results: Results) -> Stamp | None:
        """For the `stamped` macro, which every view of stored results shows. The view then watches their file."""
        if self._stamped is None or self._stamped[0] is not results:
            self._stamped = results, stamp_of(results, self._opened)
            if results.origin and results.origin.plan:
                self.watch(results.origin.path or results.origin.store)
        return self._stamped[1]

    def watch(self, file: Hashable) -> None:
        """After any run on this study file, call `run_ended` and draw again. `file` is its `identity`."""
        _watching[self] = file

    def run_ended(self, run: Run) -> None:
        """Where a view reads anew what the run may have changed. Its stamp is renewed in any case."""

    def act(self, action: str, *values: Any) -> None:
        """Do what a control does. An error shows in the view, until the next action."""
        with self.drawing(), self.showing_errors():
            self.error = ""
            self._actions[action](*values)

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = redact(str(error) or repr(error))

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Change the view's state, then draw it."""
        with self.lock:
            yield
            self.screen.html = self.html()

    def _receive(self, _screen: Screen, message: dict[str, Any], _buffers: Any) -> None:
        try:
            if message["choice"] != self.screen.choice:
                self.screen.set_state({"choice": message["choice"]})
            self.act(message["action"], *message["values"])
        except Exception as error:  # Else it would reach only JupyterLab's log, and the view would seem frozen.
            self.screen.send({"fault": f"The view could not be drawn: {redact(repr(error))}"})
            raise
        self.screen.send({"fault": ""})

    def _ipython_display_(self) -> None:
        # Two outputs, since JupyterLab does not fall back on HTML when a saved widget has no kernel behind it.
        display({**super()._repr_mimebundle_(), "text/plain": ""}, raw=True)
        self._stills.append(display(self._still_bundle(), raw=True, display_id=True))

    def _update_stills_soon(self, change: dict[str, Any]) -> None:
        if self._parent:
            self._parent._update_stills_soon(change)
        if change["name"] == "choice" and (timer := self._still_timer):
            timer.cancel()  # The browser must not be handed a new copy while the slider is being dragged.
            self._still_timer = None
        if self._stills and self._still_timer is None:
            self._still_timer = threading.Timer(STILL_DELAY_SECONDS, self._update_stills)
            self._still_timer.daemon = True
            self._still_timer.start()

    def _update_stills(self) -> None:
        self._still_timer = None
        bundle = self._still_bundle()
        for still in self._stills:
            still.update(bundle, raw=True)
        self.screen.send({"still": bundle})  # A page that was reloaded has forgotten the displays' ids.

    def _still_bundle(self) -> dict[str, str]:
        return {"text/html": self.static_html(), "text/plain": repr(self)}

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return {**super()._repr_mimebundle_(), **self._still_bundle()}

    def __repr__(self) -> str:
        return f"<corral_nb {type(self).__name__.lower()}>"

    def close(self) -> None:
        _watching.pop(self, None)
        for part in self.children:
            part.close()
        super().close()


def _tell_views(run: Run) -> None:
    for view, file in list(_watching.items()):
        if file == run.first.settings.file.identity:
            with suppress(Exception), view.drawing(), view.showing_errors():  # A view's fault must not fail the run.
                view._stamped = None
                view.run_ended(run)


after_every_run.append(_tell_views)
