"""The four call formats: how a request is written and a reply is read."""
