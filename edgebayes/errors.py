"""The errors that edgebayes raises on purpose. Each message names the cause."""


class EdgeBayesError(Exception):
    """A fault in what the caller supplied. The command line prints these without a traceback."""


class InputError(EdgeBayesError, ValueError):
    """An array, a list of clips or an option is not what was expected."""


class BundleError(EdgeBayesError, ValueError):
    """A bundle is unreadable, damaged, too large or written by a newer release."""


class MediaError(EdgeBayesError, ValueError):
    """A media file cannot be decoded or written."""


class DeviceError(EdgeBayesError, RuntimeError):
    """A camera, a microphone or a compute device is absent or refuses to work."""


class ExportError(EdgeBayesError, ValueError):
    """A model cannot be turned into a bundle that behaves as the model does."""
