"""Records the calls of a function without changing its behaviour."""


def record_calls(monkeypatch, owner, name):
    """Patch the function `name` of the module or class `owner`. Return a list of each call's positional arguments."""
    calls = []
    function = getattr(owner, name)

    def record_call(*arguments, **options):
        calls.append(arguments)
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, record_call)
    return calls
