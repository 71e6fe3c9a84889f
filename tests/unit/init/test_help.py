import pytest

from fleetmend.cli.arguments import parse


@pytest.fixture
def help_of(capsys, monkeypatch):
    def read(command):
        monkeypatch.setenv("COLUMNS", "80")
        with pytest.raises(SystemExit):
            parse([command, "--help"])
        return capsys.readouterr().out

    return read


def test_the_help_of_init_offers_no_flag_that_it_refuses(help_of):
    text = help_of("init")
    assert "--config" not in text
    assert "--state-file" not in text
    assert "the name of the stack to deploy" in text


def test_no_name_of_a_fix_is_broken(help_of):
    assert "-\n" not in help_of("apply")
