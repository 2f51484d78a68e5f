"""Scripts for a parent and its subagents, whose requests come in any order."""

from tests.rig.wire_formats import Says


def does(tool, **arguments):
    return Says(calls=[(tool, arguments)])


def delegates(*tasks):
    return does("delegate", tasks=[{"goal": task} if isinstance(task, str) else task for task in tasks])


def cast(model, **scripts):
    """Each script is for the conversation whose first message, or else whose system prompt, holds its name.

    One that has run out says "NAME is done."
    """
    steps = {name: list(script) for name, script in scripts.items()}

    def answer(request):
        name = name_of(request, steps)
        step = steps[name].pop(0) if steps[name] else Says(f"{name} is done.")
        return step(request) if callable(step) else step

    model.otherwise = answer


def name_of(request, names):
    system, first = (str(message["content"]) for message in request["messages"][:2])
    return next((name for name in names if first.startswith(name)), None) or next(
        n for n in names if n in system
    )


def requests_of(model, name):
    return [request for request in model.requests if request["messages"][1]["content"].startswith(name)]


def told(model, name):
    """All but the system prompt of that conversation's latest request."""
    return "\n".join(message["content"] or "" for message in requests_of(model, name)[-1]["messages"][1:])
