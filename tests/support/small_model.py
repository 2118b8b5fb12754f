"""A scripted stand-in for a small model, as the planning packages see it."""

import json


class Small:
    """Gives `replies` in turn. Asked what kind of act a job is, it looks for a phrase of `acts`, or says "code"."""

    small = True

    def __init__(self, *replies, acts=None):
        self.replies, self.acts, self.asked = list(replies), acts or {}, []

    def ask(self, prompt, schema):
        if "act" in schema.model_fields:
            return schema(act=next((act for phrase, act in self.acts.items() if phrase in prompt.request), "code"))
        self.asked.append((prompt, schema))
        return schema.model_validate_json(json.dumps(self.replies.pop(0)))

    def similarity(self):
        return None
