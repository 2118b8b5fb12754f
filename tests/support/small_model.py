"""A scripted stand-in for the embedded model, as the planning packages see it."""

import json


class Small:
    small = True

    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    def ask(self, prompt, schema):
        self.asked.append((prompt, schema))
        return schema.model_validate_json(json.dumps(self.replies.pop(0)))

    def similarity(self):
        return None
