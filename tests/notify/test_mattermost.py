import json

from tests.notify.test_notify import deliver
from tests.support.inbox import receiving


def test_a_pasted_webhook_gets_its_message_in_text(triago):
    path, task_id = "/chat/hooks/xq3k9d7m1tbr5e8wz4yhc6nfoa", triago.create("Export invoices")
    with receiving() as inbox:
        triago("notify-subscribe", task_id, "--platform", "mattermost", "--chat-id", inbox.origin + path)
        triago("complete", task_id)
        deliver()
    assert inbox.paths == [path]
    assert "Export invoices" in json.loads(inbox.bodies[0])["text"]
