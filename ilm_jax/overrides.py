"""Which of the library's methods a user's subclass replaces. Some shortcuts hold only if few are."""


def overridden(kind: type) -> set[str]:
    ours = [parent for parent in kind.__mro__ if parent.__module__.startswith("ilm_jax.")]
    theirs = [parent for parent in kind.__mro__[:-1] if parent not in ours]
    methods = {
        name
        for parent in ours
        for name, member in vars(parent).items()
        if (callable(member) or isinstance(member, property)) and not name.startswith("__")
    }
    return {name for parent in theirs for name in vars(parent) if name in methods}
