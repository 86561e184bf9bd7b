import threading

from agent_reach.cli.dev.session import Session, announcing, running_session


def test_a_command_waits_for_a_dev_that_is_still_starting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = Session("127.0.0.1:1", "token", {"support": "127.0.0.1:2"})
    with announcing() as announce:
        threading.Timer(0.2, announce, [session]).start()
        assert running_session() == session
    assert running_session() is None
