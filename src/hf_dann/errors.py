"""The exception for user errors."""


class InputError(ValueError):
    """An invalid file, option or model.

    The message names the actual value, its location and the fix. The CLI prints it without a traceback and exits with
    status 2.
    """
