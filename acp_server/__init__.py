"""ACP in, ACP out. This is the only package that knows the protocol."""

import pydantic


def _import_sdk() -> None:
    """Import the SDK without building its hundreds of models, or parsing its source for their docstrings.

    Together those take longer than all the rest of start-up. The few models that we use are built when
    first needed.
    """
    real = pydantic.ConfigDict

    def lean(**config: object) -> dict[str, object]:
        return {**config, "defer_build": True, "use_attribute_docstrings": False}

    pydantic.BaseModel  # noqa: B018 - loads pydantic's own modules while ConfigDict is still the real one
    pydantic.ConfigDict = lean  # type: ignore[misc,assignment]
    try:
        import acp  # noqa: F401
    finally:
        pydantic.ConfigDict = real  # type: ignore[misc]


_import_sdk()
