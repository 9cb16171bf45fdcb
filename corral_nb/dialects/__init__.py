"""Chat Completions, Responses and Anthropic's Messages, as the requests and replies that our models know."""
