import pytest

pytest.register_assert_rewrite("tests.integrations.conformance")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    from tests.integrations.conformance import save_model

    return save_model(tmp_path_factory.mktemp("model"))
