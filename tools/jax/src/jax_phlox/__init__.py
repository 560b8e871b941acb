"""Runs JAX programs on Phlox: set ``JAX_PLATFORMS=phlox``.

JAX finds this package by itself. It does nothing unless ``jax_platforms`` names ``phlox``.
"""

from typing import NoReturn

__all__ = ["initialize"]

_NAME = "phlox"
_OLDEST, _NEWEST = "0.10.2", "0.12.2"


def initialize() -> None:
    """Makes the platform ``phlox`` known to JAX, which calls this when it looks for plugins."""
    import jax

    # JAX starts every registered backend when no platform is named, so only a program that names it gets it.
    # Any other must not depend on JAX's private modules either.
    platforms = (getattr(jax.config, "jax_platforms", None) or "").split(",")
    if _NAME not in platforms:
        return
    from jax.extend.backend import register_backend_factory

    try:
        from jax_phlox import _backend

        _backend.prepare()
    except (ImportError, AttributeError, TypeError) as error:
        failure = error
        # JAX would only log an exception from here, and then say that it knows no such platform.
        register_backend_factory(_NAME, lambda: _refuse(failure), fail_quietly=False)
        return

    def make_client() -> object:
        try:
            return _backend.make_client(_NAME, is_the_cpu="cpu" not in platforms)
        except (ImportError, AttributeError, TypeError) as error:
            _refuse(error)

    register_backend_factory(_NAME, make_client, fail_quietly=False)


def _refuse(cause: Exception) -> NoReturn:
    import jax

    raise RuntimeError(
        f"jax-phlox works with jax {_OLDEST} to {_NEWEST}, and does not fit jax {jax.__version__} "
        f"({type(cause).__name__}: {cause}). Upgrade jax-phlox, or run: pip install 'jax<={_NEWEST}'"
    ) from cause
