"""Collection of the user's network settings for `setup`."""

import pytest

from harness.workspace.network_settings import prepare_network_settings


@pytest.mark.usefixtures("isolated_network_settings")
def test_prepare_network_settings_passes_pip_index_and_certificate_to_uv(tmp_path):
    certificate_path = tmp_path / "company.pem"
    certificate_path.touch()
    pip_config_path = tmp_path / "home/.config/pip/pip.conf"
    pip_config_path.parent.mkdir(parents=True)
    pip_config_path.write_text(f"[global]\nindex-url = https://index.example\ncert = {certificate_path}\n")

    settings = prepare_network_settings((), tmp_path)

    assert settings.env["UV_INDEX_URL"] == "https://index.example"
    assert settings.env["SSL_CERT_FILE"] == str(certificate_path)
    assert certificate_path in [mount.source for mount in settings.mounts]
