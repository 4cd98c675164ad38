"""Doing something at an exact point of a training."""


def before_call(monkeypatch, owner, method, number, action):
    """`action` gets the object whose method is about to be called for the `number`th time."""
    original, calls = getattr(owner, method), []

    def counted(self, *arguments, **keys):
        calls.append(1)
        if len(calls) == number:
            action(self)
        return original(self, *arguments, **keys)

    monkeypatch.setattr(owner, method, counted)
