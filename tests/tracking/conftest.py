import pytest


@pytest.fixture(scope="session")
def lda_output(balgap, smoke_arguments, tmp_path_factory):
    """The --out directory of a run with the cheapest detector."""
    output_directory = tmp_path_factory.mktemp("lda")
    balgap("run", *smoke_arguments, "--detector", "lda", "--out", output_directory)
    return output_directory
