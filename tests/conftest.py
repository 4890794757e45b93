"""Synthetic clips, and a bundle trained on them by the real pipeline, shared by all tests."""

import os
import signal

import pytest

# A shell ignores Ctrl-C in a background job, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def cache(pytestconfig):
    """The tests keep out of the user's cache, and keep converted backbones between runs."""
    os.environ["EDGEBAYES_CACHE"] = str(pytestconfig.cache.mkdir("edgebayes"))


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Ten clips of 4 s each in `bouncing/`, `spinning/` and `swinging/`."""
    from edgebayes_export.demo.rendering import film_training_clips

    folder = tmp_path_factory.mktemp("clips")
    film_training_clips(folder, 10)
    return folder


@pytest.fixture(scope="session")
def fresh_clips(tmp_path_factory):
    """Four more clips of each activity, which `bundle` was not trained on."""
    from edgebayes_export.demo.rendering import film_training_clips

    folder = tmp_path_factory.mktemp("fresh_clips")
    film_training_clips(folder, 4, seed=1)
    return folder


@pytest.fixture(scope="session")
def bundle(clips, tmp_path_factory):
    """The path of a bundle trained on `clips` with default settings."""
    import edgebayes_export as ebx

    path = tmp_path_factory.mktemp("bundle") / "synthetic.ebm"
    ebx.train(clips, path, quiet=True)
    return path


@pytest.fixture(scope="session")
def model(bundle):
    import edgebayes as eb

    return eb.load(bundle)
